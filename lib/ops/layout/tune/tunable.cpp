#include <algorithm>

#include "base/text.hpp"
#include "tftune/error.hpp"
#include "tune/layout/reference.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/measure/trial.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {
namespace {

/// An input, and an output that starts at another place in a page, as it would on a heap.
struct ActivationSizes {
  explicit ActivationSizes(const LayerDescription& layer)
      : out_offset(round_up(checked_elements(input_dims(layer), "dims"), 16) + 21 * 16),
        floats(out_offset + round_up(checked_elements(output_dims(layer), "dims"), 16)) {}

  int64_t out_offset;
  int64_t floats;
};

class LayoutTrial final : public Trial {
 public:
  LayoutTrial(const Context& context, const Problem& problem)
      : context_(context),
        layer_(layer_of(problem)),
        threads_(problem.threads),
        sizes_(layer_),
        copies_(rotation_copies(context.cpu(), problem, 4.0 * sizes_.floats)),
        activations_(operand_buffer("activations", 4 * copies_ * sizes_.floats)) {
    fill_random(elements_of<float>(activations_), 1, -1, 1, threads_);
  }

  Timer prepare(const Config& config) override {
    return wall_timer([this, &call = call_for(layout_in(config))] {
      float* const in = next();
      call(in, in + sizes_.out_offset);
    });
  }

  std::optional<std::string> check(const Config& config) override {
    const std::string layout = layout_in(config);
    float* const in = next();
    return check_layer(layer_, layout, call_for(layout), in, in + sizes_.out_offset);
  }

  std::vector<Timer> bandwidth_probes() override {
    const int64_t bytes = 4 * sizes_.floats;
    std::vector<Timer> probes =
        read_probes(context_, threads_, bytes, [this] { return reinterpret_cast<const std::byte*>(next()); });
    for (Timer& probe : probes) probe = scaled_timer(layer_work(layer_).bytes / bytes, probe);
    return probes;
  }

 private:
  std::string layout_in(const Config& config) const {
    return checked_layout_name(text_knob(config, "layout"), output_dims(layer_));
  }

  float* next() { return activations_.as<float>() + rotation_.next(copies_) * sizes_.floats; }

  const LayerCall& call_for(const std::string& layout) {
    if (!calls_.contains(layout)) calls_.emplace(layout, make_layer(context_, layer_, layout, threads_));
    return calls_.at(layout);
  }

  Context context_;
  LayerDescription layer_;
  int threads_;
  ActivationSizes sizes_;
  int64_t copies_;
  Buffer activations_;
  Rotation rotation_;
  std::map<std::string, LayerCall> calls_;
};

/// Of sizes in the middle of a ResNet and of a small transformer.
std::vector<LayerDescription> standard_layers() {
  const std::vector<int64_t> image{4, 64, 28, 28};
  const std::vector<int64_t> text{4, 128, 256};
  return {{.dims = image, .kernel = 3},
          {.op = LayerKind::pooling, .dims = image, .kernel = 3, .stride = 2},
          {.op = LayerKind::attention, .dims = text, .heads = 4},
          {.dims = image, .outputs = 128},
          {.dims = image, .outputs = 128, .kernel = 3, .stride = 2},
          {.op = LayerKind::batch_norm, .dims = image},
          {.op = LayerKind::elementwise, .dims = image},
          {.op = LayerKind::layer_norm, .dims = text},
          {.op = LayerKind::matmul, .dims = text, .transpose_b = true}};
}

/// Each layout's speed over the default's, from a few interleaved rounds.
std::map<std::string, double> speeds_of_layouts(Sampler& sampler, const std::vector<std::string>& layouts,
                                                size_t default_side) {
  constexpr int rounds = 5;
  std::mt19937_64 random{std::random_device()()};
  std::vector<std::vector<double>> speeds(layouts.size());
  for (int round = 0; round < rounds; ++round) {
    const std::vector<double> times = shuffled_round(layouts.size(), random, [&](size_t side) {
      return sampler.sample({{"layout", layouts[side]}}, usual_sample_seconds);
    });
    for (size_t side = 0; side < layouts.size(); ++side) speeds[side].push_back(times[default_side] / times[side]);
  }
  std::map<std::string, double> medians;
  for (size_t side = 0; side < layouts.size(); ++side) medians[layouts[side]] = median(speeds[side]);
  return medians;
}

class LayoutTunable final : public Tunable {
 public:
  const Op& op() const override { return layout_op(); }

  /// Those that suit the attributes given and that this build can time; else one, whose error will say why not.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base) const override {
    std::vector<Problem> suitable;
    std::vector<Problem> refused;
    const auto named = base.attributes.find("op");
    for (const LayerDescription& layer : standard_layers()) {
      if (named != base.attributes.end() && parse_layer_kind(named->second) != layer.op) continue;
      const Problem own = layer_problem(layer);
      const Problem problem = with_shape(base, own.shape, own.attributes);
      (runs_by_default(machine, problem) ? suitable : refused).push_back(problem);
    }
    return suitable.empty() ? std::vector{refused.front()} : suitable;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const std::vector<std::string> layouts = timeable_layouts(machine.cpu, layer_of(problem));
    return {{"layout", {layouts.begin(), layouts.end()}}};
  }

  Work work(const Problem& problem) const override { return layer_work(layer_of(problem)); }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    const LayerDescription layer = layer_of(problem);
    const double bytes = 4.0 * ActivationSizes(layer).floats;
    return bytes * rotation_copies(machine.cpu, problem, bytes) + layer_state_bytes(layer);
  }

  /// A smaller batch, but two at least, since with one some layouts coincide. Then fewer rows, if all cost the same.
  Problem slice(const Problem& problem, double fraction) const override {
    const LayerDescription layer = layer_of(problem);
    Problem part = problem;
    std::vector<int64_t>& dims = part.shape.at("dims");
    const auto shrink = [&](int64_t& extent, int64_t least) {
      const int64_t kept = std::min(extent, std::max<int64_t>(least, extent * fraction));
      fraction = std::min(1.0, fraction * extent / kept);
      extent = kept;
    };
    shrink(dims[0], 2);
    if (dims.size() == 4) shrink(dims[2], 4 * std::max(layer.kernel, layer.stride));
    if (dims.size() == 3 && layer.op != LayerKind::attention && !layer.transpose_a) shrink(dims[1], 16);
    return part;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<LayoutTrial>(context, problem);
  }

  void annotate(const Machine& machine, const Problem& problem, Sampler& sampler, Evidence& evidence) const override {
    const LayerDescription layer = layer_of(problem);
    evidence.kernels = fmt::format("{}", fmt::join(kernel_makers(layer), " and "));
    const std::vector<std::string> layouts = timeable_layouts(machine.cpu, layer);
    const std::string base = default_layout(machine.cpu, layer, true);
    // The default differs between releases, so the entry always says which layout its ratio is over.
    evidence.speeds = {{base, 1}};
    const auto base_side = std::ranges::find(layouts, base);
    if (base_side == layouts.end()) return;
    // The winner is confirmed already, and stands even if the others cannot be ranked.
    try {
      for (const std::string& layout : layouts) sampler.check({{"layout", layout}});
      evidence.speeds = speeds_of_layouts(sampler, layouts, base_side - layouts.begin());
    } catch (const CandidateFailure&) {
      return;
    } catch (const Stopped& stop) {
      if (stop.interrupted) throw;
    }
  }

  std::vector<std::string> advice(const Context& /*context*/, const Choice& choice) const override {
    return {
        fmt::format("The kernels are {}'s.{}", fmt::join(kernel_makers(layer_of(choice.problem)), "'s and "),
                    choice.source == Source::built_in
                        ? " The layout is the default for CPUs; --sweep ranks all, and `tftune tune` stores the best."
                        : "")};
  }

 private:
  bool runs_by_default(const Machine& machine, const Problem& given) const try {
    const Problem problem = op().canonical(given);
    return !why_no_kernel(layer_of(problem), text_knob(op().default_config(machine, problem), "layout"));
  } catch (const Error&) {
    return false;
  }
};

}  // namespace

const Tunable& layout_tunable() {
  static const LayoutTunable tunable;
  return tunable;
}

}  // namespace tftune
