// An fp16 scale and offset, and 32 nibbles.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format q4_1{{"q4_1", 3, 32, 20}, integer_family, {.bits = 4, .largest = 15, .minima = true}};

template <>
struct Decoder<q4_1.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_minimum_scales(blocks + 2);
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 32 * 20 + 4, 16, 4, at % 32); });
  }
};

}  // namespace tftune::formats
