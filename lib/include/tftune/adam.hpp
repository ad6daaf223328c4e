// Adam and AdamW in one fused pass over fp32 arrays, with the update rule of torch.optim.Adam.
// On one kernel ISA the result has the same bits for every config and thread count. Denormals count as zero; the
// caller's floating-point mode is left as it was.
#pragma once

#include <memory>
#include <span>

#include "tftune/context.hpp"
#include "tftune/gpu.hpp"

namespace tftune {

struct AdamSettings {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled_decay = false;  ///< True is AdamW, which shrinks the parameters; false adds L2 decay to the gradient.
};

/// A step on arrays that the caller owns. Immutable and safe to share between threads.
class AdamPlan {
 public:
  AdamPlan(const Context& context, int64_t size, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static AdamPlan cached(const Context& context, int64_t size, const PlanOptions& options = {});

  /// `step` counts from 1. The four arrays have the plan's size and any alignment, and must not overlap.
  void run(const AdamSettings& settings, int64_t step, std::span<float> parameters, std::span<const float> gradients,
           std::span<float> m, std::span<float> v) const;

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// The one-call form.
inline void adam(const Context& context, const AdamSettings& settings, int64_t step, std::span<float> parameters,
                 std::span<const float> gradients, std::span<float> m, std::span<float> v) {
  AdamPlan::cached(context, std::ssize(parameters)).run(settings, step, parameters, gradients, m, v);
}

/// One tensor's part in a step. Without gradients the tensor sits the step out, and its own step count stays.
struct AdamTensor {
  std::span<float> parameters{};
  std::span<const float> gradients{};
};

/// Owns the moments of a list of tensors, in the layout that the profile chose, and steps them all in one parallel
/// region. A tensor is known by its place in the list. One thread at a time may use an optimizer.
class AdamOptimizer {
 public:
  AdamOptimizer(const Context& context, std::span<const int64_t> sizes, const PlanOptions& options = {});
  AdamOptimizer(AdamOptimizer&&) noexcept;
  AdamOptimizer& operator=(AdamOptimizer&&) noexcept;
  ~AdamOptimizer();

  /// Takes one entry for each tensor. If it throws, nothing was changed.
  void step(const AdamSettings& settings, std::span<const AdamTensor> tensors);

  /// Copies out a tensor's moments, whatever their layout, and returns the number of steps that it has taken.
  int64_t export_state(size_t tensor, std::span<float> m, std::span<float> v) const;
  void import_state(size_t tensor, std::span<const float> m, std::span<const float> v, int64_t steps);

  const Choice& choice() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Four arrays of floats, of one size. The moments start as zeros: see GpuCommands::fill.
struct GpuAdamTensor {
  GpuBuffer parameters{};
  GpuBuffer gradients{};
  GpuBuffer m{};
  GpuBuffer v{};
};

/// Steps a whole list of tensors on a GPU in one dispatch. Immutable and safe to share between threads.
class GpuAdamPlan {
 public:
  /// Keeps the buffers. Only gradients may overlap each other.
  GpuAdamPlan(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, const PlanOptions& options = {});

  /// `step` counts from 1. It and the settings are part of what is recorded, so each step is recorded anew.
  void record(GpuCommands& commands, const AdamSettings& settings, int64_t step) const;

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tftune
