// An exponent, and 32 floats of four bits (E2M1). The levels are those floats doubled, and the scale is halved.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format mxfp4{{"mxfp4", 39, 32, 17, packs},
                              integer_family,
                              {.bits = 4,
                               .zero = 12,
                               .largest = 12,
                               .exponent = true,
                               .levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}}};

template <>
struct Decoder<mxfp4.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 32 * 17 + 1, 16, 4, at % 32); });
  }
};

}  // namespace tftune::formats
