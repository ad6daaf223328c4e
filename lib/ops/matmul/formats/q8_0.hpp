// An fp16 scale, and 32 signed bytes.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline bool write_q8_0(const float* weights, uint8_t* block) {
  const float scale = std::abs(extreme_weight(weights, 32)) / 127;
  if (!write_half(scale, block)) return false;
  const float inverse = inverse_of(scale);
  for (int at = 0; at < 32; ++at) block[2 + at] = static_cast<uint8_t>(std::lround(weights[at] * inverse));
  return true;
}

inline constexpr Format q8_0{{"q8_0", 8, 32, 34, packs}, integer_family, {.bits = 8, .largest = 128}, write_q8_0};

template <>
struct Decoder<q8_0.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_codes(blocks, [](int at) { return Field{at / 32 * 34 + 2 + at % 32}; });
  }
};

}  // namespace tftune::formats
