// Every op, once. The runtime gets NAME_op() for each, and the tuner NAME_tunable().
#pragma once

#include "problem/op.hpp"

// clang-format off
#define TFTUNE_FOR_EACH_OP(X) \
  X(adam) X(gemm) X(matmul) X(attention) X(delta_net) X(binary) X(permute) \
  X(gather) X(scatter) X(dynamic_slice) X(dynamic_update_slice) X(layout)
// clang-format on

namespace tftune {

#define TFTUNE_DECLARE_OP(name) const Op& name##_op();
TFTUNE_FOR_EACH_OP(TFTUNE_DECLARE_OP)

}  // namespace tftune
