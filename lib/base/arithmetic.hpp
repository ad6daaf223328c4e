// Integer helpers for sizes and tiles.
#pragma once

#include <cstdint>

namespace tftune {

constexpr int64_t kibi = 1024;
constexpr int64_t mebi = kibi * kibi;
constexpr int64_t gibi = kibi * mebi;

/// No operand may have more elements. Byte counts and sums over a few operands then stay far from overflow.
constexpr int64_t max_elements = int64_t{1} << 48;

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return divide_up(value, multiple) * multiple; }
constexpr int64_t round_down(int64_t value, int64_t multiple) { return value / multiple * multiple; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  constexpr int64_t size() const { return end - begin; }
};

/// Part `index` of [0, total) cut into `parts` pieces whose sizes differ by at most one.
constexpr Range even_part(int64_t total, int64_t parts, int64_t index) {
  const int64_t size = total / parts;
  const int64_t larger = total % parts;
  const int64_t begin = index * size + (index < larger ? index : larger);
  return {begin, begin + size + (index < larger ? 1 : 0)};
}

}  // namespace tftune
