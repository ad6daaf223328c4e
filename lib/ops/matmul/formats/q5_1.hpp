// An fp16 scale and offset, the fifth bits of 32 codes, and their nibbles.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format q5_1{{"q5_1", 7, 32, 24}, integer_family, {.bits = 5, .largest = 31, .minima = true}};

template <>
struct Decoder<q5_1.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_minimum_scales(blocks + 2);
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 32 * 24 + 8, 16, 4, at % 32); });
    chunk.take_codes(blocks, [](int at) { return in_sequence(at / 32 * 24 + 4, 1, at % 32).as_bit(4); });
  }
};

}  // namespace tftune::formats
