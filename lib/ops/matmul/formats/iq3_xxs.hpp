// An fp16 scale, and a byte that indexes a codebook for each 4 weights. Then each 32 have a word with four times seven
// signs and an odd sub-scale.
#pragma once

#include "ops/matmul/codebooks.hpp"

namespace tftune::formats {

inline constexpr Format iq3_xxs{
    {"iq3_xxs", 18, 256, 98},
    integer_family,
    {.bits = 3, .zero = 62, .largest = 62, .group = 256, .sub_scales = true, .scale_power = -2}};

template <>
struct Decoder<iq3_xxs.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block); });
    chunk.take_sub_scales(block, 1, [](int at) { return Field{69 + at / 32 * 4, 4, 4, 1}; });
    chunk.look_up(iq3_xxs_codebook, block, [](int at) { return Field{2 + at / 4}; });
    chunk.take_signs(block, [](int at) { return in_sequence(66 + at / 32 * 4, 7, at % 32 / 8); });
  }
};

}  // namespace tftune::formats
