// Q4_K with 32 more bytes before the nibbles. Bit r of byte j is the fifth bit of code j of run r.
#pragma once

#include "ops/matmul/formats/q4_k.hpp"

namespace tftune::formats {

inline constexpr Format q5_k{{"q5_k", 13, 256, 176, packs},
                             integer_family,
                             {.bits = 5, .largest = 31, .group = 256, .sub_scales = true, .minima = true}};

template <>
struct Decoder<q5_k.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    take_k_scales(block, chunk);
    chunk.take_codes(block, [](int at) { return in_planes(48, 32, 4, at); });
    chunk.take_codes(block, [](int at) { return in_planes(16, 32, 1, at).as_bit(4); });
  }
};

}  // namespace tftune::formats
