// An fp16 scale and minimum scale, a 6-bit sub-scale and minimum for each 32 weights, and 256 nibbles.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

/// Of the 12 bytes, the first eight hold the sub-scales and minima of runs 0 to 3. Their top bits, and a nibble each of
/// the last four bytes, hold those of runs 4 to 7.
void take_k_scales(const uint8_t* block, auto& chunk) {
  chunk.take_scales([=](int) { return half_at(block); });
  chunk.take_minimum_scales([=](int) { return half_at(block + 2); });
  chunk.take_sub_scales(
      block, 0,
      [](int at) {
        return at < 128 ? Field{4 + at / 32, 0, 6} : Field{8 + at / 32, 0, 4};
      },
      [](int at) {
        return at < 128 ? no_bits : Field{at / 32, 6, 2, 4};
      });
  chunk.take_minima(
      block,
      [](int at) {
        return at < 128 ? Field{8 + at / 32, 0, 6} : Field{8 + at / 32, 4, 4};
      },
      [](int at) {
        return at < 128 ? no_bits : Field{4 + at / 32, 6, 2, 4};
      });
}

bool write_q4_k(const float* weights, uint8_t* block);

inline constexpr Format q4_k{{"q4_k", 12, 256, 144, packs},
                             integer_family,
                             {.bits = 4, .largest = 15, .group = 256, .sub_scales = true, .minima = true},
                             write_q4_k};

template <>
struct Decoder<q4_k.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    take_k_scales(block, chunk);
    chunk.take_codes(block, [](int at) { return in_planes(16, 32, 4, at); });
  }
};

}  // namespace tftune::formats
