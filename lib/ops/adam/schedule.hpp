// The one path on which every Adam step runs: a list of tensors, cut into blocks that a team of threads takes.
#pragma once

#include <span>
#include <vector>

#include "ops/adam/state_layout.hpp"
#include "ops/list.hpp"
#include "runtime/recording.hpp"
#include "tftune/adam.hpp"

namespace tftune {

/// Throws for settings that PyTorch refuses too, for a step below 1 and for a scale that is no finite float.
AdamCoefficients adam_coefficients(const AdamSettings& settings, int64_t step, double gradient_scale = 1);

/// Whether epsilon is too small to hide a second moment that was flushed to zero, which would make the step too long.
bool needs_denormals(const AdamCoefficients& coefficients);

/// Throws, naming the array, unless it has the expected size.
void require_adam_size(const char* array, size_t size, int64_t expected);

/// Where one tensor is during one step. Null gradients skip it.
struct AdamTask {
  float* parameters = nullptr;
  const float* gradients = nullptr;
  float* m = nullptr;
  float* v = nullptr;
  AdamCoefficients coefficients{};
  bool zero_gradients = false;  ///< If set, the gradients are written despite being const.
};

/// Immutable. It holds no state, so the tuner runs every config on the same arrays.
class AdamSchedule {
 public:
  /// `owned` says that each tensor's moments follow AdamStateLayout, interleaved if interleaved() is true.
  AdamSchedule(const Context& context, std::span<const int64_t> sizes, bool owned, const PlanOptions& options);

  /// Takes a task for each tensor.
  void run(std::span<const AdamTask> tasks) const;

  bool interleaved() const { return interleaved_; }
  const std::vector<int64_t>& sizes() const { return sizes_; }
  const Choice& choice() const { return choice_; }

 private:
  void run_range(std::span<const AdamTask> tasks, int64_t begin, int64_t end) const;

  Choice choice_;
  CallCounter calls_;
  std::vector<int64_t> sizes_;
  /// Where each tensor starts, and the last one ends, when all lie end to end in whole lines.
  std::vector<int64_t> starts_{0};
  AdamKernel kernel_;
  int64_t block_;
  int64_t prefetch_lines_;
  int threads_;
  bool interleaved_;
};

}  // namespace tftune
