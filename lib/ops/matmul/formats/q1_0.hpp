// An fp16 scale, and 128 bits, least significant first. A bit says +scale (1) or -scale (0).
#pragma once

#include "ops/matmul/families/signs.hpp"

namespace tftune::formats {

/// The scale is the mean magnitude.
inline bool write_q1_0(const float* weights, uint8_t* block) {
  std::fill_n(block + 2, 16, 0);
  float sum = 0;  // In fp32 and in order, so that the bytes are ggml's.
  for (int at = 0; at < 128; ++at) {
    sum += std::abs(weights[at]);
    if (weights[at] >= 0) block[2 + at / 8] |= 1 << (at % 8);
  }
  return write_half(sum / 128, block);
}

inline constexpr Format q1_0{{"q1_0", 41, 128, 18, packs}, sign_family, sign_encoding, write_q1_0};

}  // namespace tftune::formats
