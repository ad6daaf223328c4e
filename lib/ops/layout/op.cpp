#include <algorithm>

#include "ops/layout/layer.hpp"
#include "problem/text.hpp"

namespace tftune {
namespace {

class LayoutOp final : public Op {
 public:
  LayoutOp()
      : Op({.name = "layout",
            .summary = "Advice: the memory layout in which a network's op runs fastest",
            .devices = {"cpu"},
            .dtypes = {"f32"},
            .dimensions = {{"dims", "the input's NxCxHxW or BxSxF; for attention, each of Q, K and V", {}, 4},
                           {"outputs", "conv2d, matmul: output channels or features; by default the input's", true},
                           {"kernel", "conv2d, pooling: the window's side", true},
                           {"stride", "conv2d, pooling: the window's step", true},
                           {"groups", "conv2d: groups of channels", true},
                           {"heads", "attention: heads", true}},
            .attributes =
                {{"op", "conv2d (the default), matmul, batch_norm, layer_norm, attention, elementwise or pooling", {}},
                 {"pad", "conv2d, pooling: (kernel - 1) / 2 on every side, or nothing", {"same", "none"}},
                 {"transpose", "matmul: a is the input, then summed over S; b the weights", {"none", "a", "b", "both"}},
                 {"function", "elementwise: relu (the default), gelu, bias or add; pooling: max or mean", {}}},
            .knobs = {{"layout", "NCHW, NHWC, CHWN, and oneDNN's nChw16c (AVX-512) or nChw8c; or BSF and SBF"}}}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    return {{"layout", default_layout(machine.cpu, layer_of(problem), true)}};
  }

  std::vector<std::string> describe(bool /*gpu*/, const Chooser& choose) const override {
    const auto layout_at = [&](LayerKind op, int64_t kernel, int64_t stride) {
      const Problem problem = layer_problem({.op = op, .dims = {4, 64, 28, 28}, .kernel = kernel, .stride = stride});
      return text_knob(choose(problem), "layout");
    };
    return {fmt::format("at 4x64x28x28: 3x3 conv2d {}, 1x1 {}, strided 3x3 {}; pooling {}",
                        layout_at(LayerKind::conv2d, 3, 1), layout_at(LayerKind::conv2d, 1, 1),
                        layout_at(LayerKind::conv2d, 3, 2), layout_at(LayerKind::pooling, 3, 2))};
  }

 private:
  void respell(Problem& problem) const override {
    std::string& name = problem.attributes.try_emplace("op", "conv2d").first->second;
    const LayerKind op = parse_layer_kind(name);
    name = to_string(op);
    const auto dims = problem.shape.find("dims");
    if (dims == problem.shape.end() || dims->second.size() < 3) return;
    if (op == LayerKind::conv2d || op == LayerKind::matmul) {
      const std::string& transpose = problem.attributes.at("transpose");
      const bool over_features = op == LayerKind::matmul && transpose != "a" && transpose != "both";
      problem.shape.try_emplace("outputs", std::vector{dims->second[over_features ? 2 : 1]});
    }
  }

  void normalize(Problem& problem) const override { normalize_layer(problem); }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    const std::vector<std::string> layouts = layouts_for(machine.cpu, layer_of(problem));
    if (std::ranges::count(layouts, lower_case(text_knob(config, "layout")), lower_case) > 0) return std::nullopt;
    return not_among(config, "layout", {layouts.begin(), layouts.end()});
  }
};

}  // namespace

const Op& layout_op() {
  static const LayoutOp op;
  return op;
}

}  // namespace tftune
