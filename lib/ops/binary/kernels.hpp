// The CPU's inner loops, for each ISA, function and type. They take lines of adjacent elements; the plan gathers
// others.
#pragma once

#include "machine/isa.hpp"
#include "tftune/binary.hpp"

namespace tftune {

/// Pitches are the distances between lines, in elements. `out` may be `a` or `b`.
struct BinaryLines {
  void* out;
  const void* a;
  const void* b;
  int64_t out_pitch;
  int64_t a_pitch;
  int64_t b_pitch;
  int64_t columns;
  int64_t rows;
};

using BinaryKernel = void (*)(const BinaryLines& lines);

template <Isa isa>
BinaryKernel binary_kernel(BinaryFunction function, DType dtype);

}  // namespace tftune
