
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/memory.hpp"
#include "machine/cpu.hpp"
#include "ops/adam/advice.hpp"
#include "ops/adam/schedule.hpp"
#include "ops/adam/tune/shared.hpp"
#include "tune/measure/limit.hpp"
#include "tune/measure/trial.hpp"
#include "tune/measure/trial_device.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {
namespace {

/// `tensors` sizes of at least 1 that sum to n, in the proportions of `parts`.
std::vector<int64_t> tensor_sizes(const Problem& problem, std::span<const int64_t> parts) {
  const int64_t n = dimension(problem, "n");
  const int64_t tensors = dimension(problem, "tensors");
  const double whole = std::accumulate(parts.begin(), parts.end(), 0.0);
  if (std::ssize(parts) == tensors && whole == static_cast<double>(n)) return {parts.begin(), parts.end()};
  std::vector<int64_t> sizes(tensors);
  for (int64_t tensor = 0; tensor < tensors; ++tensor) {
    sizes[tensor] = std::ssize(parts) == tensors ? 1 + static_cast<int64_t>(parts[tensor] / whole * (n - tensors))
                                                 : even_part(n, tensors, tensor).size();
  }
  *std::ranges::max_element(sizes) += n - std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  return sizes;
}

class AdamTrial final : public Trial {
 public:
  AdamTrial(Context context, const Problem& problem, std::span<const int64_t> parts)
      : context_(std::move(context)), problem_(problem), sizes_(tensor_sizes(problem, parts)) {
    for (const int64_t size : sizes_) {
      starts_.push_back(starts_.back() + round_up(size, adam_line));
      state_starts_.push_back(state_starts_.back() + AdamStateLayout{size}.floats());
    }
    // The gap keeps equal indices out of one cache set, as a heap would.
    array_floats_ = round_up(state_starts_.back() / 2, adam_line) + 13 * adam_line;
    copies_ = rotation_copies(context_.cpu(), problem, 16.0 * array_floats_);
    const int64_t bytes = (2 * copies_ * array_floats_ + moments_gap) * 4;
    operands_ = operand_buffer("parameters, gradients", bytes);
    // How the optimizer lays out its own moments is up to each build.
    moments_ = owned_ ? Buffer(bytes) : operand_buffer("m, v", bytes);
    for (int64_t copy = 0; copy < copies_; ++copy) reset(copy);
  }

  Timer prepare(const Config& config) override {
    const auto schedule = std::make_shared<AdamSchedule>(make_schedule(config));
    return wall_timer([this, schedule] { step(*schedule, trial_adam_settings, rotation_.next(copies_)); });
  }

  std::optional<std::string> check(const Config& config) override {
    const AdamSchedule schedule = make_schedule(config);
    const AdamStateLayout layout{.interleaved = schedule.interleaved()};
    for (const bool decoupled : {false, true}) {
      AdamSettings checked = trial_adam_settings;
      checked.decoupled_decay = decoupled;
      // The update is in place, so no poison is needed: a skipped element keeps its old value and fails the check.
      reset(0);
      step(schedule, checked, 0);
      for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
        for (const int64_t index :
             sample_indices(sizes_[tensor], std::max<int64_t>(64, 16 * kibi / std::ssize(sizes_)))) {
          if (auto fault = check_element(checked, tasks_[tensor], index, layout.offset(index))) {
            return fmt::format("element {} of tensor {}: {}", index, tensor, *fault);
          }
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override {
    return update_probes(context_, problem_.threads, starts_.back(), [this] {
      const int64_t copy = rotation_.next(copies_);
      return UpdateStreams{array(copy, 1), {array(copy, 0), array(copy, 2), array(copy, 3)}};
    });
  }

 private:
  /// Padding before m, against cache set conflicts: both buffers may start on a huge page.
  static constexpr int64_t moments_gap = 43 * adam_line;

  /// Parameters, gradients, m and v. Owned moments take the room of the last two.
  float* array(int64_t copy, int64_t which) const {
    return (which < 2 ? operands_.as<float>() : moments_.as<float>() + moments_gap) +
           (2 * copy + which % 2) * array_floats_;
  }

  /// Gradients are positive, so m is too, and the state is valid whichever layout reads it next.
  static float initial(int64_t which, int64_t index) { return random_value(index, which, which == 0 ? -1 : 0.1F, 1); }

  void reset(int64_t copy) {
    for (uint32_t which = 0; which < 4; ++which) {
      fill_random({array(copy, which), static_cast<size_t>(array_floats_)}, which, which == 0 ? -1 : 0.1F, 1,
                  problem_.threads);
    }
  }

  AdamSchedule make_schedule(const Config& config) const {
    return {context_, sizes_, owned_, plan_options(problem_, config)};
  }

  void step(const AdamSchedule& schedule, const AdamSettings& used, int64_t copy) {
    const AdamCoefficients coefficients = adam_coefficients(used, trial_adam_step);
    for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
      float* const m = array(copy, 2) + state_starts_[tensor];
      float* const v = owned_ ? m + AdamStateLayout{sizes_[tensor], schedule.interleaved()}.v_start() : array(copy, 3);
      tasks_[tensor] = {array(copy, 0) + starts_[tensor], array(copy, 1) + starts_[tensor], m, v, coefficients};
    }
    schedule.run(tasks_);
  }

  std::optional<std::string> check_element(const AdamSettings& used, const AdamTask& task, int64_t index,
                                           int64_t offset) const {
    const auto moment_before = [&](const float* element) {
      const int64_t place = element - array(0, 2);
      return initial(2 + place / array_floats_, place % array_floats_);
    };
    return adam_fault(used, task.gradients[index],
                      {initial(0, task.parameters + index - array(0, 0)), moment_before(task.m + offset),
                       moment_before(task.v + offset)},
                      {task.parameters[index], task.m[offset], task.v[offset]});
  }

  Context context_;
  Problem problem_;
  bool owned_ = problem_.attributes.at("state") == "owned";
  std::vector<int64_t> sizes_;
  std::vector<int64_t> starts_{0};
  std::vector<int64_t> state_starts_{0};
  std::vector<AdamTask> tasks_ = std::vector<AdamTask>(sizes_.size());
  int64_t array_floats_;
  int64_t copies_;
  Rotation rotation_;
  Buffer operands_;
  Buffer moments_;
};

class AdamTunable final : public Tunable {
 public:
  const Op& op() const override { return adam_op(); }

  /// From half of L1 to twice what all caches hold, at 16 bytes an element.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base, Suite suite) const override {
    if (on_gpu(base)) return gpu_problems(machine, base, suite);
    const int64_t in_dram = std::max<int64_t>(16 * mebi, total_cache_bytes(machine.cpu) / 8);
    std::vector<Problem> problems;
    for (int64_t n = suite == Suite::bench ? kibi : 4 * kibi; n < 4 * in_dram;
         n *= suite == Suite::bench || n >= 256 * kibi ? 4 : 8) {
      problems.push_back(base);
      problems.back().shape = {{"n", {n}}};
    }
    if (suite == Suite::tune && !base.attributes.contains("state")) {
      for (const int64_t n : {mebi, in_dram}) {
        problems.push_back(base);
        problems.back().shape = {{"n", {n}}, {"tensors", {64}}};
      }
    }
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return {{"workgroup", {64, 128, 256, 512, 1024}}, {"items", {1, 2, 4}}};
    Knob block{"block", {}};
    // One thread runs the whole list as one block.
    for (int64_t size = 512; problem.threads > 1 && size <= std::min(mebi, dimension(problem, "n") / 2); size *= 2) {
      block.values.emplace_back(size);
    }
    std::vector<Knob> knobs{
        block, {"prefetch", {0, 4, 8, 16, 32, 64}}, {"unroll", {1, 2, 4}}, threads_knob(machine, problem)};
    if (problem.attributes.at("state") == "owned") knobs.push_back({"layout", {"separate", "interleaved"}});
    return knobs;
  }

  /// The usual rule: the smaller of a preset and the largest power of two whose three arrays fit L2; four lines of
  /// prefetch; interleaved moments; no blocks under 4096 elements.
  std::vector<Config> seeds(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return {{{"workgroup", 64}, {"items", 1}}};  // 16 bytes a thread, in groups of 64.
    const int64_t fits_l2 = std::clamp<int64_t>(std::bit_floor<uint64_t>(cache_bytes(machine.cpu, 2) / 12), 64, 16384);
    std::vector<Config> rules;
    for (const int64_t preset : {1024, 512, 2048, 8192}) {
      rules.push_back({{"block", dimension(problem, "n") < 4096 ? 4096 : std::min(preset, fits_l2)}, {"prefetch", 4}});
      if (problem.attributes.at("state") == "owned") rules.back()["layout"] = "interleaved";
    }
    return rules;
  }

  Work work(const Problem& problem) const override {
    return {.bytes = adam_traffic_bytes * dimension(problem, "n"),
            .flops = on_gpu(problem) ? 0 : 12.0 * dimension(problem, "n")};
  }

  double footprint_bytes(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return vulkan::gpu_footprint_bytes(problem, gpu_adam_bytes(problem));
    const double tensors = dimension(problem, "tensors");
    const double bytes = 16 * (dimension(problem, "n") + 10 * adam_line * tensors);
    return bytes * rotation_copies(machine.cpu, problem, bytes) + 128 * tensors;
  }

  Problem slice(const Problem& problem, double fraction) const override {
    Problem part = problem;
    part.shape["n"] = {
        std::max(dimension(problem, "tensors"), static_cast<int64_t>(dimension(problem, "n") * fraction))};
    part.cache = CacheState::cold;  // The whole problem exceeds every cache, so its slice must run cold too.
    return part;
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> parts) const override {
    if (on_gpu(problem)) return open_gpu_adam_trial(context, problem, tensor_sizes(problem, parts));
    return std::make_unique<AdamTrial>(context, problem, parts);
  }

  std::vector<std::string> advice(const Context& context, const Choice& choice) const override {
    return on_gpu(choice.problem) ? std::vector<std::string>() : adam_advice(context, choice);
  }

 private:
  /// One tensor in the cache and one far past it, and a list of GPT-2's size.
  static std::vector<Problem> gpu_problems(const Machine& machine, const Problem& base, Suite suite) {
    std::vector<Shape> shapes{{{"n", {mebi}}}};
    if (suite == Suite::bench) shapes.insert(shapes.begin(), {{"n", {64 * kibi}}});
    if (vulkan::on_hardware_gpu(machine, base)) {
      shapes.push_back({{"n", {64 * mebi}}});
      shapes.push_back({{"n", {120 * mebi}}, {"tensors", {150}}});
    }
    std::vector<Problem> problems(shapes.size(), base);
    for (size_t index = 0; index < shapes.size(); ++index) problems[index].shape = shapes[index];
    return problems;
  }
};

}  // namespace

std::optional<std::string> adam_fault(const AdamSettings& used, double gradient, const AdamElement& before,
                                      const AdamElement& after) {
  double p = before.parameter;
  const double g = gradient + (used.decoupled_decay ? 0 : used.weight_decay * p);
  const double m = used.beta1 * before.m + (1 - used.beta1) * g;
  const double v = used.beta2 * before.v + (1 - used.beta2) * g * g;
  if (used.decoupled_decay) p -= used.learning_rate * used.weight_decay * p;
  p -= used.learning_rate * (m / (1 - std::pow(used.beta1, trial_adam_step))) /
       (std::sqrt(v / (1 - std::pow(used.beta2, trial_adam_step))) + used.epsilon);
  for (const auto& [name, got, expected] :
       {std::tuple("the parameter", after.parameter, p), std::tuple("m", after.m, m), std::tuple("v", after.v, v)}) {
    // Every value is below 2 and takes a handful of roundings.
    if (!(std::abs(got - expected) <= 8 * 0x1p-24)) return fmt::format("{} is {}, not {}", name, got, expected);
  }
  return std::nullopt;
}

const Tunable& adam_tunable() {
  static const AdamTunable tunable;
  return tunable;
}

}  // namespace tftune
