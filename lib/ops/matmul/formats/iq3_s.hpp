// An fp16 scale, a 9-bit index of a codebook for each 4 weights, their signs, and an odd sub-scale for each 32.
#pragma once

#include "ops/matmul/codebooks.hpp"

namespace tftune::formats {

inline constexpr Format iq3_s{
    {"iq3_s", 21, 256, 110}, integer_family, {.bits = 3, .zero = 15, .largest = 15, .group = 256, .sub_scales = true}};

template <>
struct Decoder<iq3_s.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block); });
    chunk.take_sub_scales(block, 1, [](int at) { return in_sequence(106, 4, at / 32).as_bit(1); });
    chunk.look_up(
        iq3_s_codebook, block, [](int at) { return Field{2 + at / 4}; },
        [](int at) { return in_sequence(66, 1, at / 4).as_bit(8); });
    chunk.take_signs(block, [](int at) { return Field{74 + at / 8}; });
  }
};

}  // namespace tftune::formats
