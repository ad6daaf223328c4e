// 256 codes of two bits, in planes of 32 bytes, and an fp16 scale. A value is its code minus 1.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline constexpr Format tq2_0{
    {"tq2_0", 35, 256, 66, packs}, integer_family, {.bits = 2, .zero = 1, .largest = 2, .group = 256, .run = 64}};

template <>
struct Decoder<tq2_0.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    chunk.take_scales([=](int) { return half_at(block + 64); });
    chunk.take_codes(block, [](int at) { return in_planes(0, 32, 2, at); });
  }
};

}  // namespace tftune::formats
