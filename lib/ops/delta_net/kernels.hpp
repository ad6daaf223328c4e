// What the plan hands to the kernel of the gated delta rule. The rows of a head's state do not depend on each other, so
// a piece of work is a few of them, through all tokens.
#pragma once

#include "machine/isa.hpp"
#include "tftune/delta_net.hpp"

namespace tftune {

/// Of a canonical problem, with every size filled in.
DeltaNetDescription delta_net_description(const Problem& problem);

/// A piece has two vectors of them, and so four sums, which is enough to hide the latency of an FMA.
constexpr int64_t delta_rows(Isa isa) { return std::max(2 * float_lanes(isa), 8); }

struct DeltaPiece {
  int64_t sequence, head, first_row;
};

/// The arrays have been checked, and their strides filled in. The scratch has room for the piece's rows.
using DeltaKernel = void (*)(const DeltaNetDescription& sizes, const DeltaNetArrays& arrays, const DeltaPiece& piece,
                             float* scratch);

template <Isa isa>
DeltaKernel delta_kernel();

}  // namespace tftune
