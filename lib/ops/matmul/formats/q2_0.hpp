// An fp16 scale, and 64 codes of two bits, least significant first. A value is its code minus 1.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format q2_0{
    {"q2_0", 42, 64, 18, packs}, integer_family, {.bits = 2, .zero = 1, .largest = 2, .group = 64}};

template <>
struct Decoder<q2_0.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales([=](int at) { return half_at(blocks + at / 64 * 18); });
    chunk.take_codes(blocks, [](int at) { return in_sequence(at / 64 * 18 + 2, 1, at % 64 * 2); });
    chunk.take_codes(blocks, [](int at) { return in_sequence(at / 64 * 18 + 2, 1, at % 64 * 2 + 1).as_bit(1); });
  }
};

}  // namespace tftune::formats
