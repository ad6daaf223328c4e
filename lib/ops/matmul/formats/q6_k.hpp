// 256 nibbles, their two high bits, a signed sub-scale for each 16 weights, and an fp16 scale. A value is its code
// minus 32.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format q6_k{{"q6_k", 14, 256, 210, packs},
                             integer_family,
                             {.bits = 6, .zero = 32, .largest = 32, .group = 256, .run = 16, .sub_scales = true}};

template <>
struct Decoder<q6_k.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block + 208); });
    chunk.take_sub_scales(block, 0, [](int at) { return Field{192 + at / 16}; });
    chunk.take_codes(block, [](int at) { return in_planes(0, 64, 4, at); });
    chunk.take_codes(block, [](int at) { return in_planes(128, 32, 2, at).as_bit(4); });
  }
};

}  // namespace tftune::formats
