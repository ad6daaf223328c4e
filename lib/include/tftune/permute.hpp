// Reorders a tensor's axes into a dense copy, as numpy.transpose(in, axes).copy() does. Bits are moved unchanged.
#pragma once

#include <memory>

#include "tftune/gpu.hpp"
#include "tftune/tensor.hpp"

namespace tftune {

struct PermuteDescription {
  int element_bytes = 4;  ///< 1, 2, 4 or 8.
  TensorLayout in{};
  std::vector<int> axes{};  ///< Axis i of the output is axis axes[i] of the input: NCHW to NHWC is {0, 2, 3, 1}.
};

/// Immutable and safe to share between threads.
class GpuPermutePlan {
 public:
  /// Throws ErrorKind::unavailable for 1- or 2-byte elements on a device that cannot address them.
  GpuPermutePlan(const Gpu& gpu, const PermuteDescription& description, const PlanOptions& options = {});

  /// Each buffer holds at least its tensor and is aligned to its elements. They must not overlap.
  void record(GpuCommands& commands, const GpuBuffer& in, const GpuBuffer& out) const;

  /// The shape of `out`.
  const std::vector<int64_t>& shape() const;
  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tftune
