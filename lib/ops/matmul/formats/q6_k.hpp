// 256 nibbles, their two high bits, a signed sub-scale for each 16 weights, and an fp16 scale. A value is its code
// minus 32.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline void read_q6_k(const uint8_t* block, BlockFields& fields) {
  for (int at = 0; at < 128; at += 64) take_nibbles<64>(block + at, fields.codes + 2 * at);
  for (int part = 0; part < 8; ++part)
    take_bits<32, true>(block + 128 + part / 4 * 32, part % 4 * 2, 2, fields.codes + 32 * part);
  std::memcpy(fields.sub_scales, block + 192, 16);
  fields.scale = read_bytes<uint16_t>(block + 208);
}

inline constexpr Format q6_k{{"q6_k", 14, 256, 210},
                             integer_family,
                             {.bits = 6, .zero = 32, .largest = 32, .group = 256, .run = 16, .sub_scales = true},
                             read_q6_k};

}  // namespace tftune::formats
