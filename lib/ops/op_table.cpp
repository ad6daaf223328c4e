#include <array>

#include "problem/op.hpp"

namespace tftune {

#define TFTUNE_OP(name) const Op& name##_op();
#include "ops/list.hpp"
#undef TFTUNE_OP

std::span<const Op* const> all_ops() {
  static const std::array ops{
#define TFTUNE_OP(name) &name##_op(),
#include "ops/list.hpp"
#undef TFTUNE_OP
  };
  return ops;
}

}  // namespace tftune
