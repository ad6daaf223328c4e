// An fp16 scale, the high bits and the nibbles of a sub-scale for each 32 weights, and 256 indices of levels.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline void read_iq4_xs(const uint8_t* block, BlockFields& fields) {
  fields.scale = read_bytes<uint16_t>(block);
  const auto high_bits = read_bytes<uint16_t>(block + 2);
  const auto nibbles = read_bytes<uint32_t>(block + 4);
  for (int run = 0; run < 8; ++run) {
    fields.sub_scales[run] = static_cast<int8_t>(((high_bits >> 2 * run) & 3) * 16 + ((nibbles >> 4 * run) & 15) - 32);
    take_nibbles<16>(block + 8 + 16 * run, fields.codes + 32 * run);
  }
}

inline constexpr Format iq4_xs{{"iq4_xs", 23, 256, 136},
                               integer_family,
                               {.bits = 4,
                                .largest = 127,
                                .group = 256,
                                .sub_scales = true,
                                .levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}},
                               read_iq4_xs};

}  // namespace tftune::formats
