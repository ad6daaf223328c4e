#include "ops/adam/schedule.hpp"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.hpp"
#include "base/float_mode.hpp"
#include "base/threads.hpp"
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
  if (!(std::abs(gradient_scale) <= std::numeric_limits<float>::max())) {
    reject("adam: gradient_scale must be finite as a float; got {}", gradient_scale);
  }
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

AdamSchedule::AdamSchedule(const Context& context, std::span<const int64_t> sizes, bool owned,
                           const PlanOptions& options)
    : sizes_(sizes.begin(), sizes.end()) {
  int64_t total = 0;
  int64_t tensors = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > max_elements - total) {
      reject("adam: sizes must be at least 0 and sum to at most 2^48; got {}", size);
    }
    total += size;
    tensors += size > 0 ? 1 : 0;
    starts_.push_back(starts_.back() + round_up(size, adam_line));
  }
  choice_ = profile_of(context).choose(
      adam_op(),
      {.shape = {{"n", {std::max<int64_t>(total, 1)}}, {"tensors", {std::max<int64_t>(tensors, 1)}}},
       .attributes = {{"state", owned ? "owned" : "caller"}}},
      options);
  calls_ = CallCounter(choice_.problem);
  const Config& config = choice_.config;
  block_ = int_knob(config, "block");
  prefetch_lines_ = int_knob(config, "prefetch");
  threads_ = static_cast<int>(int_knob(config, "threads"));
  interleaved_ = owned && text_knob(config, "layout") == "interleaved";
  kernel_ = with_isa(kernel_isa(context),
                     [&]<Isa isa>() { return adam_kernel<isa>(int_knob(config, "unroll"), interleaved_); });
}

void AdamSchedule::run_range(std::span<const AdamTask> tasks, int64_t begin, int64_t end) const {
  for (size_t tensor = std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1;
       tensor < tasks.size() && starts_[tensor] < end; ++tensor) {
    const AdamTask& task = tasks[tensor];
    const int64_t first = std::max<int64_t>(begin - starts_[tensor], 0);
    const int64_t count = std::min(end - starts_[tensor], sizes_[tensor]) - first;
    if (task.gradients == nullptr || count <= 0) continue;
    const int64_t offset = AdamStateLayout{.interleaved = interleaved_}.offset(first);
    std::optional<KeepDenormals> keep;
    if (needs_denormals(task.coefficients)) keep.emplace();
    kernel_(
        task.coefficients,
        {task.parameters + first, task.gradients + first, task.m + offset, task.v + offset, count, task.zero_gradients},
        prefetch_lines_);
  }
}

void AdamSchedule::run(std::span<const AdamTask> tasks) const {
  calls_.count();
  const int64_t blocks = divide_up(starts_.back(), block_);
  const int threads = static_cast<int>(std::clamp<int64_t>(blocks, 1, threads_));
  if (threads == 1) {
    const FlushDenormals flush;
    return run_range(tasks, 0, starts_.back());
  }
  const WorkQueue queue(threads, blocks);
  parallel(threads, [&](int thread, int /*team*/) {
    const FlushDenormals flush;
    WorkQueue::Taker taker(queue, thread);
    for (int64_t block = 0; (block = taker.next()) >= 0;) run_range(tasks, block * block_, (block + 1) * block_);
  });
}

}  // namespace tftune
