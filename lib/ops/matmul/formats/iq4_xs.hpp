// An fp16 scale, the high bits and the nibbles of a sub-scale for each 32 weights, and 256 indices of levels.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format iq4_xs{{"iq4_xs", 23, 256, 136, packs},
                               integer_family,
                               {.bits = 4,
                                .largest = 127,
                                .group = 256,
                                .sub_scales = true,
                                .levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}}};

template <>
struct Decoder<iq4_xs.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block); });
    chunk.take_sub_scales(
        block, -32, [](int at) { return in_sequence(4, 4, at / 32); },
        [](int at) { return in_sequence(2, 2, at / 32).as_bit(4); });
    chunk.take_codes(block, [](int at) { return in_planes(8, 16, 4, at); });
  }
};

}  // namespace tftune::formats
