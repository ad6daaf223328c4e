// An fp16 scale, the fifth bits of 32 codes, and their nibbles. A value is its code minus 16.
#pragma once

#include "ops/matmul/formats/q4_0.hpp"

namespace tftune::formats {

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
    {"q5_0", 6, 32, 22, packs}, integer_family, {.bits = 5, .zero = 16, .largest = 16}, write_q5_0};

template <>
struct Decoder<q5_0.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 32 * 22 + 6, 16, 4, at % 32); });
    chunk.take_codes(blocks, [](int at) { return in_sequence(at / 32 * 22 + 2, 1, at % 32).as_bit(4); });
  }
};

}  // namespace tftune::formats
