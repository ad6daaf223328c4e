// The one path on which every Adam step runs: a list of tensors, cut into blocks that a team of threads takes.
#pragma once

#include <span>
#include <vector>

#include "base/team.hpp"
#include "ops/adam/state_layout.hpp"
#include "ops/list.hpp"
#include "runtime/recording.hpp"
#include "tftune/adam.hpp"

namespace tftune {

/// Throws for settings that PyTorch refuses too, and for a step below 1.
AdamCoefficients adam_coefficients(const AdamSettings& settings, int64_t step, double gradient_scale = 1);

/// Whether epsilon is too small to hide a second moment that was flushed to zero, which would make the step too long.
bool needs_denormals(const AdamCoefficients& coefficients);

/// Throws, naming the array, unless it has the expected size.
void require_adam_size(const char* array, size_t size, int64_t expected);

/// Throws for options that make no sense.
void check_adam_options(const AdamStepOptions& options);

/// Added to AdamRun's noise for a step, and for a tensor's place in its list.
uint32_t adam_step_noise(uint64_t seed, int64_t step);
uint32_t adam_tensor_noise(size_t tensor);

/// Where one tensor is during one step. Null gradients skip it.
struct AdamTask {
  AdamArrays<std::byte*> arrays{};
  int64_t size = 0;
  AdamCoefficients coefficients{};
  AdamPrecision precision = AdamPrecision::f32;
  int64_t step = 1;
  int64_t start = 0;  ///< The schedule sets this: where the tensor starts when all lie end to end in whole lines.
};

inline AdamArrays<std::byte*> adam_floats(float* parameters, const float* gradients, float* m, float* v) {
  const auto bytes = [](const float* array) { return reinterpret_cast<std::byte*>(const_cast<float*>(array)); };
  return {bytes(parameters), bytes(gradients), bytes(m), bytes(v)};
}

/// Immutable. It holds no state, so the tuner runs every config on the same arrays.
class AdamSchedule {
 public:
  /// `owned` says that each tensor's moments follow AdamStateLayout, interleaved if interleaved() is true. The sizes
  /// and the precision only choose the config.
  AdamSchedule(const Context& context, std::span<const int64_t> sizes, bool owned, const PlanOptions& options,
               AdamPrecision precision = AdamPrecision::f32);

  /// The tasks' coefficients already hold the options' gradient_scale. Each lent thread has its own tasks.
  AdamResult run(std::span<AdamTask> tasks, const AdamStepOptions& options = {},
                 const LentThread& thread = own_threads) const;

  /// `total` is the sum of the tasks' sizes, each in whole lines.
  int64_t scratch_bytes(int64_t total, const AdamStepOptions& options = {}) const;

  bool interleaved() const { return interleaved_; }
  const Choice& choice() const { return choice_; }

 private:
  template <class Body>
  void for_each_block(const Team& team, int64_t total, int64_t block, const Body& body) const;
  double gradient_norm(const Team& team, std::span<const AdamTask> tasks, int64_t total) const;
  const AdamKernels& kernels(const AdamTask& task) const { return kernels_[static_cast<size_t>(task.precision)]; }

  Choice choice_;
  CallCounter calls_;
  std::array<AdamKernels, 4> kernels_;  ///< By precision.
  int64_t block_;
  int64_t prefetch_lines_;
  int threads_;
  bool interleaved_;
};

}  // namespace tftune
