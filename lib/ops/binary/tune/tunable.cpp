#include <algorithm>

#include "ops/binary/problem.hpp"
#include "ops/binary/tune/trials.hpp"
#include "ops/elementwise/tune/space.hpp"
#include "tune/measure/trial_device.hpp"

namespace tftune {
namespace {

class BinaryTunable final : public vulkan::ElementwiseTunable {
 public:
  const Op& op() const override { return binary_op(); }

  /// Squares, so that they suit any pattern. With the lookup's cut-off, they serve every size from 16Ki up.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base, Suite suite) const override {
    const bool real_gpu = vulkan::on_hardware_gpu(machine, base);
    const int64_t largest = real_gpu ? 8 * kibi : 2 * kibi;
    std::vector<Problem> problems;
    const auto add = [&](const char* pattern, int64_t side) {
      problems.push_back(base);
      problems.back().shape = {{"dims", {side, side}}};
      problems.back().attributes.try_emplace("b", pattern);
    };
    for (const int64_t side : {64, 256, 1024, 2048, 8192}) {
      if (side <= largest && (suite == Suite::bench || side > 64)) add("contiguous", side);
    }
    if (base.attributes.contains("a") || base.attributes.contains("b")) return problems;
    for (const char* pattern : {"row", "transposed"}) {
      if (real_gpu) add(pattern, kibi);
      add(pattern, largest);
    }
    return problems;
  }

  std::vector<Problem> test_problems(const std::string& device) const override {
    const auto problem = [](const char* dtype, const char* function, std::vector<int64_t> dims, const char* a,
                            const char* b) {
      return Problem{.dtype = dtype, .shape = {{"dims", dims}}, .attributes = {{"fn", function}, {"a", a}, {"b", b}}};
    };
    std::vector<Problem> problems{problem("f32", "add", {4099}, "contiguous", "contiguous"),
                                  problem("i32", "sub", {37, 68}, "column", "row"),
                                  problem("f32", "mul", {2, 68, 132}, "contiguous", "transposed"),
                                  problem("f64", "div", {33, 35}, "transposed", "transposed")};
    // Each config costs a GPU a pipeline, and the CPU nothing.
    if (device == "cpu") {
      problems.insert(
          problems.end(),
          {problem("u32", "pow", {1}, "contiguous", "contiguous"), problem("i64", "prelu", {9001}, "strided", "scalar"),
           problem("u64", "min", {301, 3}, "row", "transposed"), problem("f64", "max", {3, 1001}, "scalar", "column")});
    }
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const Walk walk = BinaryShape(binary_description(problem)).walk;
    if (on_gpu(problem)) return vulkan::elementwise_space(walk);
    std::vector<Knob> knobs{{"block", {256, 1024, 4096, 16384, 65536, 262144}}, threads_knob(machine, problem)};
    if (walk.cross_axis()) knobs.push_back({"tile_rows", {16, 32, 64, 128, 256}});
    return knobs;
  }

  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    if (!on_gpu(problem)) return {};
    const BinaryDescription description = binary_description(problem);
    const BinaryShape shape(description);
    return vulkan::elementwise_seeds(shape.walk, shape.out_shape, size_of(description.dtype));
  }

  Work work(const Problem& problem) const override { return {.bytes = binary_bytes(problem)}; }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_binary_trial(context, problem);
  }
};

}  // namespace

const Tunable& binary_tunable() {
  static const BinaryTunable tunable;
  return tunable;
}

}  // namespace tftune
