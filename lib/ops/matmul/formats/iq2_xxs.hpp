// An fp16 scale. Then each 32 weights have four bytes that index a codebook, and a word with four times seven signs and
// an odd sub-scale.
#pragma once

#include "ops/matmul/codebooks.hpp"

namespace tftune::formats {

inline constexpr Format iq2_xxs{
    {"iq2_xxs", 16, 256, 66},
    integer_family,
    {.bits = 2, .zero = 43, .largest = 43, .group = 256, .sub_scales = true, .scale_power = -3}};

template <>
struct Decoder<iq2_xxs.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block); });
    // The sub-scales lie too far apart to be taken at once.
    chunk.take_sub_scales(
        block, 1,
        [](int at) {
          return at % 128 < 64 ? Field{9 + at / 32 * 8, 4, 4, 1} : no_bits;
        },
        [](int at) {
          return at % 128 < 64 ? no_bits : Field{9 + at / 32 * 8, 4, 4, 1};
        });
    chunk.look_up(iq2_xxs_codebook, block, [](int at) { return Field{2 + at / 32 * 8 + at % 32 / 8}; });
    chunk.take_signs(block, [](int at) { return in_sequence(6 + at / 32 * 8, 7, at % 32 / 8); });
  }
};

}  // namespace tftune::formats
