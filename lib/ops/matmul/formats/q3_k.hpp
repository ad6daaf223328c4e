// The high bits of 256 codes, their two low bits, a 6-bit sub-scale for each 16, and an fp16 scale. A value is its code
// minus 4.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format q3_k{{"q3_k", 11, 256, 110},
                             integer_family,
                             {.bits = 3, .zero = 4, .largest = 4, .group = 256, .run = 16, .sub_scales = true}};

template <>
struct Decoder<q3_k.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block + 108); });
    chunk.take_sub_scales(
        block, -32, [](int at) { return in_planes(96, 8, 4, at / 16); },
        [](int at) { return in_planes(104, 4, 2, at / 16).as_bit(4); });
    chunk.take_codes(block, [](int at) { return in_planes(32, 32, 2, at); });
    chunk.take_codes(block, [](int at) { return in_planes(0, 32, 1, at).as_bit(2); });
  }
};

}  // namespace tftune::formats
