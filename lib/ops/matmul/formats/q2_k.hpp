// A 4-bit sub-scale and minimum for each 16 weights, 256 codes of two bits, and an fp16 scale and minimum scale.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format q2_k{{"q2_k", 10, 256, 84},
                             integer_family,
                             {.bits = 2, .largest = 3, .group = 256, .run = 16, .sub_scales = true, .minima = true}};

template <>
struct Decoder<q2_k.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block + 80); });
    chunk.take_minimum_scales([=](int) { return half_at(block + 82); });
    chunk.take_sub_scales(block, 0, [](int at) { return Field{at / 16, 0, 4}; });
    chunk.take_minima(block, [](int at) { return Field{at / 16, 4, 4}; });
    chunk.take_codes(block, [](int at) { return in_planes(16, 32, 2, at); });
  }
};

}  // namespace tftune::formats
