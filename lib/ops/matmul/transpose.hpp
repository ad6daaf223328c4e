// The transposition with which the packers turn rows into lines.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace tftune {

/// The elements of the first or the second halves of two vectors, in turns.
template <size_t half, class Vector, size_t... at>
Vector zip_halves(Vector one, Vector other, std::index_sequence<at...> /*lanes*/) {
  return __builtin_shufflevector(one, other, ((half * sizeof...(at) + at) / 2 + at % 2 * sizeof...(at))...);
}

/// Transposes a square of `Element`s whose rows are 16 bytes. `row` gives the address of each, and they are written
/// `stride` bytes apart.
template <class Element, class Row>
[[gnu::flatten]] inline void transpose_square(const Row& row, std::byte* to, int64_t stride) {
  using Vector [[gnu::vector_size(16)]] = Element;
  constexpr int side = 16 / sizeof(Element);
  constexpr int passes = std::countr_zero(unsigned{side});
  Vector rows[passes + 1][side];
#pragma GCC unroll 16
  for (int at = 0; at < side; ++at) std::memcpy(&rows[0][at], row(at), 16);
#pragma GCC unroll 4
  for (int pass = 0; pass < passes; ++pass) {
#pragma GCC unroll 8
    for (int at = 0; at < side / 2; ++at) {
      rows[pass + 1][2 * at] =
          zip_halves<0>(rows[pass][at], rows[pass][at + side / 2], std::make_index_sequence<side>());
      rows[pass + 1][2 * at + 1] =
          zip_halves<1>(rows[pass][at], rows[pass][at + side / 2], std::make_index_sequence<side>());
    }
  }
#pragma GCC unroll 16
  for (int at = 0; at < side; ++at) std::memcpy(to + at * stride, &rows[passes][at], 16);
}

}  // namespace tftune
