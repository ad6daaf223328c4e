// The lists of points from which the IQ formats choose four or eight weights at a time.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

/// A point has a code in each byte.
template <class Point, size_t size>
struct alignas(64) Codebook {
  /// Each number stands for a point. Its digits, lowest first, choose among the values.
  constexpr Codebook(int zero, std::initializer_list<int> values, const std::array<uint16_t, size>& numbers) {
    for (size_t index = 0; index < size; ++index) {
      for (size_t at = 0, rest = numbers[index]; at < sizeof(Point); ++at, rest /= values.size())
        points[index] |= static_cast<Point>(zero + values.begin()[rest % values.size()]) << 8 * at;
    }
  }

  Point points[size]{};
};

extern const Codebook<uint32_t, 512> iq3_s_codebook;
extern const Codebook<uint32_t, 256> iq3_xxs_codebook;
extern const Codebook<uint64_t, 1024> iq2_s_codebook;
extern const Codebook<uint64_t, 512> iq2_xs_codebook;
extern const Codebook<uint64_t, 256> iq2_xxs_codebook;
/// In eighths, and one too large. Flipping bit 1 of a code makes it one too small.
extern const Codebook<uint64_t, 2048> iq1_codebook;

}  // namespace tftune::formats
