// An fp16 scale, and the low bytes of an 11-bit index of a codebook for each 8 weights. Then each 32 have 16 bits: the
// rest of four indices, an odd sub-scale, and whether an eighth is added to their values or taken away.
#pragma once

#include "ops/matmul/codebooks.hpp"

namespace tftune::formats {

inline constexpr Format iq1_s{
    {"iq1_s", 19, 256, 50},
    integer_family,
    {.bits = 2, .zero = 9, .largest = 9, .group = 256, .sub_scales = true, .scale_power = -3}};

template <>
struct Decoder<iq1_s.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block); });
    chunk.take_sub_scales(block, 1, [](int at) { return Field{35 + at / 32 * 2, 4, 3, 1}; });
    chunk.look_up(
        iq1_codebook, block, [](int at) { return Field{2 + at / 8}; },
        [](int at) { return in_sequence(34 + at / 32 * 2, 3, at % 32 / 8).as_bit(8); });
    chunk.take_codes(block, [](int at) { return Field{35 + at / 32 * 2, 7, 1, 1}; });
  }
};

}  // namespace tftune::formats
