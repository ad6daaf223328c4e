// An fp16 scale, the fifth bits of 32 codes, and their nibbles. A value is its code minus 16.
#pragma once

#include "ops/matmul/formats/q4_0.hpp"

namespace tftune::formats {

inline void read_q5_0(const uint8_t* block, BlockFields& fields) {
  fields.scale = read_bytes<uint16_t>(block);
  take_nibbles<16>(block + 6, fields.codes);
  const auto fifth_bits = read_bytes<uint32_t>(block + 2);
  for (int at = 0; at < 32; ++at) fields.codes[at] |= ((fifth_bits >> at) & 1) << 4;
}

/// As for q4_0, with one more bit.
inline bool write_q5_0(const float* weights, uint8_t* block) {
  uint8_t codes[32];
  if (!write_symmetric<16>(weights, block, codes)) return false;
  uint32_t fifth_bits = 0;
  for (int at = 0; at < 32; ++at) fifth_bits |= static_cast<uint32_t>(codes[at] >> 4) << at;
  std::memcpy(block + 2, &fifth_bits, sizeof fifth_bits);
  for (int at = 0; at < 16; ++at) block[6 + at] = (codes[at] & 15) | codes[at + 16] << 4;
  return true;
}

inline constexpr Format q5_0{
    {"q5_0", 6, 32, 22}, integer_family, {.bits = 5, .zero = 16, .largest = 16}, read_q5_0, write_q5_0};

}  // namespace tftune::formats
