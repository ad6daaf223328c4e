// Adam and AdamW in one fused pass, with the update rule of torch.optim.Adam.
// On one kernel ISA the result has the same bits for every config and thread count. Denormals count as zero,
// unless epsilon is so small that they matter. The caller's floating-point mode is left as it was.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tftune/context.hpp"
#include "tftune/gpu.hpp"
#include "tftune/tensor.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

struct AdamSettings {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled_decay = false;  ///< True is AdamW, which shrinks the parameters; false adds L2 decay to the gradient.
  bool maximize = false;         ///< Gradient ascent instead of descent.
};

/// A step on fp32 arrays that the caller owns. Immutable and safe to share between threads.
class AdamPlan {
 public:
  AdamPlan(const Context& context, int64_t size, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static AdamPlan cached(const Context& context, int64_t size, const PlanOptions& options = {});

  /// `step` counts from 1. The four arrays have the plan's size and any alignment, and must not overlap.
  void run(const AdamSettings& settings, int64_t step, std::span<float> parameters, std::span<const float> gradients,
           std::span<float> m, std::span<float> v, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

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

/// The types of a tensor's arrays. All arithmetic is in fp32.
enum class AdamPrecision {
  f32,
  mixed_bf16,  ///< fp32 parameters and moments; the gradients and the copy of the parameters are bf16.
  mixed_f16,   ///< The same with fp16.
  bf16,        ///< Everything, with stochastic rounding, so that changes below the last place are not lost.
};

/// Takes an enumerator's name. Throws, listing them, for another.
AdamPrecision parse_adam_precision(std::string_view name);

/// One tensor's step in any precision. The arrays have one number of elements, and are aligned to those.
struct AdamTypedUpdate {
  AdamSettings settings{};
  int64_t step = 1;  ///< Counts from 1.
  AdamPrecision precision = AdamPrecision::f32;
  HostOutput parameters{};
  HostOutput gradients{};  ///< Written only by `zero_gradients`.
  HostOutput m{};
  HostOutput v{};
  HostOutput max_v{};  ///< If given, the step is AMSGrad's, and this holds the largest v so far.
  HostOutput copy{};   ///< In mixed precision it gets the new parameters, rounded to nearest, if it is given.
};

/// What applies to a whole step.
struct AdamStepOptions {
  double gradient_scale = 1;  ///< Multiplies the gradients as they are read: for accumulation or loss scaling.
  bool zero_gradients = false;
  /// If positive, the gradients are first read once more, for the 2-norm of them all after scaling. They are clipped to
  /// this norm, and the step is skipped if the norm is not finite. Infinity checks them without clipping.
  double max_norm = 0;
  uint64_t seed = 0;  ///< Stochastic rounding depends on this, the step, and the places of the tensor and the element.
  /// Other code may have changed a 16-bit copy: where it is not the rounded parameter, the step starts from the copy.
  bool follow_copy = false;
};

struct AdamResult {
  double gradient_norm = 0;  ///< Before clipping; 0 without `max_norm`.
  bool skipped = false;      ///< Nothing has changed, except that `zero_gradients` still applies.
};

/// Steps a list of tensors in one parallel region. Arrays that are written must not overlap any other. If it throws,
/// nothing has changed.
AdamResult adam_step(const Context& context, std::span<const AdamTypedUpdate> updates,
                     const AdamStepOptions& step_options = {}, const PlanOptions& options = {});

/// Identifies a tensor of one optimizer, even if its memory moves. Handles are never reused, and are never 0.
enum class AdamHandle : int64_t {};

/// One tensor's arrays for a step. The step skips a tensor that has no gradients or is not listed.
struct AdamTensor {
  AdamHandle handle{};
  std::span<float> parameters{};
  std::span<float> gradients{};  ///< Written only by `zero_gradients`.
};

struct AdamStatistics {
  int64_t tensors = 0;
  int64_t tensors_with_state = 0;
  int64_t state_bytes = 0;
  /// Parameters, gradients and moments of the tensors with state; of all tensors if none has any yet.
  int64_t working_set_bytes = 0;
  int cache_level = 0;                ///< The innermost cache that holds the working set; 0 if none does.
  std::vector<std::string> advice{};  ///< For people, from the profile's measurements; the wording may change.
};

/// Owns the moments of a set of fp32 tensors, in the layout that the profile chose, and steps them all in one parallel
/// region. One thread at a time may use an optimizer.
class AdamOptimizer {
 public:
  explicit AdamOptimizer(const Context& context, const PlanOptions& options = {});
  AdamOptimizer(AdamOptimizer&&) noexcept;
  AdamOptimizer& operator=(AdamOptimizer&&) noexcept;
  ~AdamOptimizer();

  /// Groups are numbered from 0, in the order of these calls. Their settings may change between any two steps.
  int add_group(const AdamSettings& settings);
  AdamSettings settings(int group) const;
  void set_settings(int group, const AdamSettings& settings);
  void set_learning_rate(int group, double learning_rate);

  /// A tensor has no state, and takes no memory for it, until its first step or import.
  AdamHandle add_tensor(int group, int64_t size);
  void remove_tensor(AdamHandle tensor);

  /// Takes each tensor at most once, in any order. No two arrays may overlap, except gradients that are not zeroed.
  /// If it throws, no parameter, moment or step count has changed.
  AdamResult step(std::span<const AdamTensor> tensors, const AdamStepOptions& options = {});

  /// The steps that this tensor has taken; 0 if it has no state.
  int64_t steps(AdamHandle tensor) const;

  /// Copies out a tensor's moments, whatever their layout, and returns steps(). Without state they are zeros.
  int64_t export_state(AdamHandle tensor, std::span<float> m, std::span<float> v) const;
  void import_state(AdamHandle tensor, std::span<const float> m, std::span<const float> v, int64_t steps);

  /// Frees the state of each tensor that was skipped by the last `steps` calls of step() and was not imported
  /// meanwhile; 0 frees all. Returns those tensors, which stay valid and start afresh at their next step.
  std::vector<AdamHandle> release_unused(int64_t steps);

  AdamStatistics statistics() const;

  /// The config for the working set as it is now.
  Choice choice() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// The arrays of AdamTypedUpdate. The moments start as zeros: see GpuCommands::fill.
struct GpuAdamTensor {
  GpuBuffer parameters{};
  GpuBuffer gradients{};
  GpuBuffer m{};
  GpuBuffer v{};
  GpuBuffer max_v{};
  GpuBuffer copy{};
};

/// Steps a whole list of tensors on a GPU in one dispatch. Immutable and safe to share between threads.
class GpuAdamPlan {
 public:
  /// Keeps the buffers alive. Only gradients may overlap each other.
  GpuAdamPlan(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, const PlanOptions& options = {},
              AdamPrecision precision = AdamPrecision::f32);

  /// `step` counts from 1. `step` and the settings are baked into the commands, so record every step again.
  /// With `max_norm`, `gradient_norm` may name a float that gets the norm; if that is not finite, the step was skipped.
  /// `zero_gradients` is refused: GpuCommands::fill does that.
  void record(GpuCommands& commands, const AdamSettings& settings, int64_t step, const AdamStepOptions& options = {},
              const GpuBuffer& gradient_norm = {}) const;

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tftune
#pragma GCC visibility pop
