// Reorders a tensor's axes into a dense copy, as numpy.transpose(in, axes).copy() does. Bits are moved unchanged.
#pragma once

#include <memory>

#include "tftune/gpu.hpp"
#include "tftune/tensor.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

struct PermuteDescription {
  int element_bytes = 4;  ///< 1, 2, 4 or 8.
  TensorLayout in{};
  std::vector<int> axes{};  ///< Axis i of the output is axis axes[i] of the input: NCHW to NHWC is {0, 2, 3, 1}.
};

/// The axes that take a tensor from one named order to another, such as "NCHW", "NHWC" and "CHWN", or "BSF" and "SBF".
/// Each letter stands for an axis, in either case. Throws unless both names hold the same letters, once each.
std::vector<int> permute_axes(std::string_view from, std::string_view to);

/// On the CPU. Immutable and safe to share between threads.
class PermutePlan {
 public:
  PermutePlan(const Context& context, const PermuteDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static PermutePlan cached(const Context& context, const PermuteDescription& description,
                            const PlanOptions& options = {});

  /// Each operand holds at least its tensor and is aligned to its elements. They must not overlap.
  void run(HostInput in, HostOutput out, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  /// The shape of `out`.
  const std::vector<int64_t>& shape() const;
  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// On a GPU. Immutable and safe to share between threads.
class GpuPermutePlan {
 public:
  /// Throws ErrorKind::unavailable for 1- or 2-byte elements on a device that cannot address them.
  GpuPermutePlan(const Gpu& gpu, const PermuteDescription& description, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static GpuPermutePlan cached(const Gpu& gpu, const PermuteDescription& description, const PlanOptions& options = {});

  /// Each buffer holds at least its tensor and is aligned to its elements. They must not overlap.
  void record(GpuCommands& commands, const GpuBuffer& in, const GpuBuffer& out) const;

  /// The shape of `out`.
  const std::vector<int64_t>& shape() const;
  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// The one-call forms.
inline void permute(const Context& context, const PermuteDescription& description, HostInput in, HostOutput out) {
  PermutePlan::cached(context, description).run(in, out);
}
inline void permute(const Gpu& gpu, GpuCommands& commands, const PermuteDescription& description, const GpuBuffer& in,
                    const GpuBuffer& out) {
  GpuPermutePlan::cached(gpu, description).record(commands, in, out);
}

}  // namespace tftune
#pragma GCC visibility pop
