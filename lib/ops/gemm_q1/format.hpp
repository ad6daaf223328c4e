// Q1_0 blocks, and the panels into which they are packed.
//
// A panel has a row of W in each byte of a vector. For each group of 128 along k it holds the rows' fp16 scales, in
// order, and then 16 vectors: vector j has byte j of every row's bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "machine/isa.hpp"

namespace tftune {

constexpr int64_t q1_group = 128;
constexpr int64_t q1_block_bytes = 18;

constexpr int64_t panel_rows(Isa isa) { return isa == Isa::portable ? 16 : 4 * float_lanes(isa); }

/// The row that lies in byte `position` of a panel's vectors. The kernels widen bytes to floats with the cheapest
/// instructions, which shuffle them; this order undoes that shuffle in advance.
constexpr int64_t row_at(int64_t position, int64_t rows) {
  const int64_t quarter = position % 16 / 8 * 2 + position % 2;
  return quarter * (rows / 4) + position / 16 * 4 + position % 8 / 2;
}

/// Packs `present` rows of `groups` blocks each as one panel of `rows`, with zeros for the rest.
void pack_panel(const std::byte* blocks, int64_t present, int64_t groups, int64_t rows, std::byte* panel);

float half_to_float(const std::byte* half);

/// Throws unless k is a whole number of groups.
void require_whole_groups(int64_t k);

}  // namespace tftune
