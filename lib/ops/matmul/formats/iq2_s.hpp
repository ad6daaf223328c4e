// An fp16 scale, a 10-bit index of a codebook for each 8 weights, their signs, and an odd sub-scale for each 16.
#pragma once

#include "ops/matmul/codebooks.hpp"

namespace tftune::formats {

inline constexpr Format iq2_s{
    {"iq2_s", 22, 256, 82},
    integer_family,
    {.bits = 2, .zero = 43, .largest = 43, .group = 256, .run = 16, .sub_scales = true, .scale_power = -3}};

template <>
struct Decoder<iq2_s.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block); });
    chunk.take_sub_scales(block, 1, [](int at) { return in_sequence(74, 4, at / 16).as_bit(1); });
    chunk.look_up(
        iq2_s_codebook, block, [](int at) { return Field{2 + at / 8}; },
        [](int at) { return in_sequence(66, 2, at / 8).as_bit(8); });
    chunk.take_signs(block, [](int at) { return Field{34 + at / 8}; });
  }
};

}  // namespace tftune::formats
