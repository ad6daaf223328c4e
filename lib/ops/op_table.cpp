#include "ops/list.hpp"

#define TFTUNE_OP_ADDRESS(name) &name##_op(),

std::span<const tftune::Op* const> tftune::all_ops() {
  static const Op* const ops[] = {TFTUNE_FOR_EACH_OP(TFTUNE_OP_ADDRESS)};
  return ops;
}
