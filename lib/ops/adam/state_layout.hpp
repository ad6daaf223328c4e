// Where the moments of one tensor lie when the library owns them.
#pragma once

#include "base/arithmetic.hpp"
#include "ops/adam/kernels.hpp"

namespace tftune {

/// m starts at 0.
struct AdamStateLayout {
  int64_t size = 0;
  bool interleaved = false;

  /// The same for both layouts, and whole cache lines.
  int64_t floats() const { return 2 * padded() + stagger(); }
  int64_t v_start() const { return interleaved ? adam_line : padded() + stagger(); }

  /// How far element `index` of a moment lies from its first.
  int64_t offset(int64_t index) const { return interleaved ? index + round_down(index, adam_line) : index; }

 private:
  int64_t padded() const { return round_up(size, adam_line); }
  /// Keeps m[i] and v[i] out of one cache set when the size is a multiple of a page.
  int64_t stagger() const { return size < kibi ? 0 : 17 * adam_line; }
};

}  // namespace tftune
