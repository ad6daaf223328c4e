#include "ops/adam/schedule.hpp"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "base/fail.hpp"
#include "base/float_mode.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

constexpr double least_normal_float = std::numeric_limits<float>::min();

/// Suspends a FlushDenormals.
class KeepDenormals {
 public:
  KeepDenormals() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~KeepDenormals() { std::fesetenv(&saved_); }
  KeepDenormals(const KeepDenormals&) = delete;
  KeepDenormals& operator=(const KeepDenormals&) = delete;

 private:
  std::fenv_t saved_{};
};

/// The norm is summed in parts of this many elements, whatever the config, so that its bits are always the same.
constexpr int64_t norm_part = 16 * kibi;

/// Calls body(task, first, count) for what lies between two places of the list.
template <class Body>
void for_each_run(std::span<const AdamTask> tasks, int64_t begin, int64_t end, const Body& body) {
  for (auto task = std::ranges::upper_bound(tasks, begin, {}, &AdamTask::start) - 1;
       task != tasks.end() && task->start < end; ++task) {
    const int64_t first = std::max<int64_t>(begin - task->start, 0);
    const int64_t count = std::min(end - task->start, task->size) - first;
    if (task->arrays[adam_array::gradients] != nullptr && count > 0) body(*task, first, count);
  }
}

/// One step of SplitMix64.
uint64_t split_mix(uint64_t value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

}  // namespace

AdamCoefficients adam_coefficients(const AdamSettings& settings, int64_t step, double gradient_scale) {
  const auto require = [](const char* name, double value, bool below_one) {
    if (value >= 0 && value < (below_one ? 1 : INFINITY)) return;
    reject("adam: {} must be {}; got {}", name, below_one ? "at least 0 and below 1" : "finite and at least 0", value);
  };
  require("learning_rate", settings.learning_rate, false);
  require("beta1", settings.beta1, true);
  require("beta2", settings.beta2, true);
  require("epsilon", settings.epsilon, false);
  require("weight_decay", settings.weight_decay, false);
  if (step < 1) reject("adam: steps count from 1; got {}", step);
  // A GPU would take a denormal epsilon for zero, and AVX-512's reciprocal of it overflows.
  const double epsilon = settings.epsilon > 0 ? std::max(settings.epsilon, least_normal_float) : 0;
  const bool decoupled = settings.decoupled_decay;
  return {.l2 = static_cast<float>(decoupled ? 0 : settings.weight_decay),
          .gain1 = static_cast<float>(1 - settings.beta1),
          .beta2 = static_cast<float>(settings.beta2),
          .gain2 = static_cast<float>(1 - settings.beta2),
          .shrink = static_cast<float>(decoupled ? 1 - settings.learning_rate * settings.weight_decay : 1),
          .step_size = static_cast<float>(settings.learning_rate / (1 - std::pow(settings.beta1, step))),
          .v_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(settings.beta2, step))),
          .epsilon = static_cast<float>(epsilon),
          .g_scale = static_cast<float>(settings.maximize ? -gradient_scale : gradient_scale)};
}

bool needs_denormals(const AdamCoefficients& coefficients) {
  // Flushing loses the square of a gradient below sqrt(least_normal_float / gain2). If epsilon is 2^8 times as large,
  // that gradient's step is at most 2^-8 of the learning rate, and is off by at most 2^-8 of itself.
  const double epsilon = coefficients.epsilon;
  return epsilon * epsilon * coefficients.gain2 < 0x1p16 * least_normal_float;
}

void require_adam_size(const char* array, size_t size, int64_t expected) {
  if (static_cast<int64_t>(size) != expected) reject("adam: {} must have {} elements; got {}", array, expected, size);
}

void check_adam_options(const AdamStepOptions& options) {
  if (!(std::abs(options.gradient_scale) <= std::numeric_limits<float>::max()))
    reject("adam: gradient_scale must be finite as a float; got {}", options.gradient_scale);
  if (!(options.max_norm >= 0)) reject("adam: max_norm must be positive, or 0 for none; got {}", options.max_norm);
}

uint32_t adam_step_noise(uint64_t seed, int64_t step) {
  return static_cast<uint32_t>(split_mix(split_mix(seed) + step));
}
uint32_t adam_tensor_noise(size_t tensor) { return static_cast<uint32_t>(split_mix(tensor)); }

AdamSchedule::AdamSchedule(const Context& context, std::span<const int64_t> sizes, bool owned,
                           const PlanOptions& options, AdamPrecision precision) {
  int64_t total = 0;
  int64_t tensors = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > max_elements - total) {
      reject("adam: sizes must be at least 0 and sum to at most 2^48; got {}", size);
    }
    total += size;
    tensors += size > 0 ? 1 : 0;
  }
  Problem problem = adam_problem(total, tensors, precision);
  problem.attributes["state"] = owned ? "owned" : "caller";
  choice_ = profile_of(context).choose(adam_op(), problem, options);
  calls_ = CallCounter(choice_.problem);
  const Config& config = choice_.config;
  block_ = int_knob(config, "block");
  prefetch_lines_ = int_knob(config, "prefetch");
  threads_ = static_cast<int>(int_knob(config, "threads"));
  interleaved_ = owned && text_knob(config, "layout") == "interleaved";
  for (size_t each = 0; each < kernels_.size(); ++each) {
    kernels_[each] = with_isa(kernel_isa(context), [&]<Isa isa>() {
      return adam_kernels<isa>(static_cast<AdamPrecision>(each), int_knob(config, "unroll"), interleaved_);
    });
  }
}

/// Calls body(begin, end) for whole blocks. One thread gets them all at once.
template <class Body>
void AdamSchedule::for_each_block(const Team& team, int64_t total, int64_t block, const Body& body) const {
  const int64_t blocks = threads_ > 1 ? divide_up(total, block) : 1;
  team.share(static_cast<int>(std::min<int64_t>(blocks, threads_)), blocks, [&](Team::Member& member) {
    const FlushDenormals flush;
    if (member.threads == 1) return body(0, total);
    for (int64_t taken = 0; (taken = member.next()) >= 0;) body(taken * block, (taken + 1) * block);
  });
}

int64_t AdamSchedule::scratch_bytes(int64_t total, const AdamStepOptions& options) const {
  return Team::scratch_bytes(total > block_ ? threads_ : 1, options.max_norm > 0 ? 8 * divide_up(total, norm_part) : 0);
}

double AdamSchedule::gradient_norm(const Team& team, std::span<const AdamTask> tasks, int64_t total) const {
  const std::span sums(reinterpret_cast<double*>(team.scratch()), divide_up(total, norm_part));
  for_each_block(team, total, norm_part * divide_up(block_, norm_part), [&](int64_t begin, int64_t end) {
    for (; begin < std::min(end, total); begin += norm_part) {
      double sum = 0;
      for_each_run(tasks, begin, begin + norm_part, [&](const AdamTask& task, int64_t first, int64_t count) {
        const int64_t width = adam_widths(task.precision)[adam_array::gradients];
        sum += kernels(task).sum_of_squares(task.arrays[adam_array::gradients] + first * width, count);
      });
      sums[begin / norm_part] = sum;
    }
  });
  team.wait();
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

AdamResult AdamSchedule::run(std::span<AdamTask> tasks, const AdamStepOptions& options,
                             const LentThread& thread) const {
  int64_t total = 0;
  for (AdamTask& task : tasks) task.start = std::exchange(total, total + round_up(task.size, adam_line));
  const Team team("adam", thread, scratch_bytes(total, options));
  if (team.leads()) calls_.count();
  AdamResult result;
  if (total == 0) return result;
  if (options.max_norm > 0) {
    result.gradient_norm = std::abs(options.gradient_scale) * gradient_norm(team, tasks, total);
    result.skipped = !std::isfinite(result.gradient_norm);
    // As in torch.nn.utils.clip_grad_norm_.
    const auto clip = static_cast<float>(std::min(1.0, options.max_norm / (result.gradient_norm + 1e-6)));
    for (AdamTask& task : tasks) task.coefficients.g_scale *= clip;
  }
  if (result.skipped && !options.zero_gradients) return result;
  for_each_block(team, total, block_, [&](int64_t begin, int64_t end) {
    for_each_run(tasks, begin, end, [&](const AdamTask& task, int64_t first, int64_t count) {
      const AdamArrays<int64_t> widths = adam_widths(task.precision);
      AdamRun run{task.arrays, count, static_cast<uint32_t>(first / 2), options.zero_gradients, options.follow_copy};
      for (size_t array = 0; array < adam_array::count; ++array) {
        const AdamStateLayout layout{.interleaved = interleaved_ && (array == adam_array::m || array == adam_array::v)};
        if (run.arrays[array] != nullptr) run.arrays[array] += widths[array] * layout.offset(first);
      }
      if (result.skipped) {
        std::memset(run.arrays[adam_array::gradients], 0, count * widths[adam_array::gradients]);
        return;
      }
      if (task.precision == AdamPrecision::bf16)
        run.noise += adam_step_noise(options.seed, task.step) + adam_tensor_noise(&task - tasks.data());
      std::optional<KeepDenormals> keep;
      if (needs_denormals(task.coefficients)) keep.emplace();
      kernels(task).update(task.coefficients, run, prefetch_lines_);
    });
  });
  return result;
}

}  // namespace tftune
