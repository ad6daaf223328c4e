// The one path on which every Adam step runs: a list of tensors, cut into blocks that a team of threads takes.
#pragma once

#include <span>
#include <vector>

#include "core/op.hpp"
#include "core/recording.hpp"
#include "ops/adam/kernels.hpp"
#include "tftune/adam.hpp"

namespace tftune {

const Op& adam_op();

/// Throws for settings that PyTorch refuses too, and for a step below 1.
AdamCoefficients adam_coefficients(const AdamSettings& settings, int64_t step);

/// Where one tensor is during one step. Null gradients skip it.
struct AdamTask {
  float* parameters = nullptr;
  const float* gradients = nullptr;
  float* m = nullptr;
  float* v = nullptr;
  AdamCoefficients coefficients{};
};

/// Immutable. It holds no state, so the tuner runs every config on the same arrays.
class AdamSchedule {
 public:
  /// `owned` says that the moments lie in one array of state_floats(), where moments() finds them.
  AdamSchedule(const Context& context, std::span<const int64_t> sizes, bool owned, const PlanOptions& options);

  /// Takes a task for each tensor.
  void run(std::span<const AdamTask> tasks) const;

  int64_t state_floats() const { return 2 * (starts_.back() + stagger); }

  /// The first elements of a tensor's m and v within the owned state.
  std::pair<float*, float*> moments(float* state, size_t tensor) const;

  /// How far element `index` of a moment lies from its first.
  int64_t moment_offset(int64_t index) const { return interleaved_ ? index + index / adam_line * adam_line : index; }

  const std::vector<int64_t>& sizes() const { return sizes_; }
  const Choice& choice() const { return choice_; }

 private:
  /// Keeps m[i] and v[i] out of one cache set when the size is a power of two: 17 lines.
  static constexpr int64_t stagger = 17 * adam_line;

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
