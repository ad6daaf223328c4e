// Maps a caller's description to a profile key and back: the input's extents, and the axes as digits (perm=0231).
#pragma once

#include "ops/list.hpp"
#include "problem/walk.hpp"
#include "tftune/permute.hpp"

namespace tftune {

/// A description that has been checked.
struct PermuteShape {
  explicit PermuteShape(const PermuteDescription& description);

  TensorLayout source;  ///< The input, with its axes in the output's order.
  Walk walk;
  Problem problem;  ///< The dense input whose axes lie in the same order. The caller sets the device.
};

/// For a problem whose perm is "NCHW:NHWC", "0231" or "0,2,3,1". Without one, the second axis moves to the end.
PermuteDescription permute_description(const Problem& problem);

}  // namespace tftune
