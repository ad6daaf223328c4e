// An fp16 scale, and 32 signed bytes.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline void read_q8_0(const uint8_t* block, BlockFields& fields) {
  fields.scale = read_bytes<uint16_t>(block);
  std::memcpy(fields.codes, block + 2, 32);
}

inline bool write_q8_0(const float* weights, uint8_t* block) {
  const float scale = std::abs(extreme_weight(weights, 32)) / 127;
  if (!write_half(scale, block)) return false;
  const float inverse = inverse_of(scale);
  for (int at = 0; at < 32; ++at) block[2 + at] = static_cast<uint8_t>(std::lround(weights[at] * inverse));
  return true;
}

inline constexpr Format q8_0{{"q8_0", 8, 32, 34}, integer_family, {.bits = 8, .largest = 128}, read_q8_0, write_q8_0};

}  // namespace tftune::formats
