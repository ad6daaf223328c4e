// An exponent, and 32 floats of four bits (E2M1). The levels are those floats doubled, and the scale is halved.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline void read_mxfp4(const uint8_t* block, BlockFields& fields) {
  fields.scale = block[0];
  take_nibbles<16>(block + 1, fields.codes);
}

inline constexpr Format mxfp4{{"mxfp4", 39, 32, 17},
                              integer_family,
                              {.bits = 4,
                               .zero = 12,
                               .largest = 12,
                               .exponent = true,
                               .levels = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}},
                              read_mxfp4};

}  // namespace tftune::formats
