// An fp16 scale, and 32 nibbles. A value is its code minus 8.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

/// Writes a block's scale, and gives its 32 codes. The extreme weight gets the value -zero, which has no positive
/// counterpart.
template <int zero>
bool write_symmetric(const float* weights, uint8_t* block, uint8_t* codes) {
  const float scale = extreme_weight(weights, 32) / -zero;
  if (!write_half(scale, block)) return false;
  const float inverse = inverse_of(scale);
  // The product is exact as a double, so the codes do not depend on whether the compiler fuses it with the sum.
  for (int at = 0; at < 32; ++at)
    codes[at] =
        std::min(static_cast<int>(static_cast<float>(double{weights[at]} * inverse + (zero + 0.5))), 2 * zero - 1);
  return true;
}

inline bool write_q4_0(const float* weights, uint8_t* block) {
  uint8_t codes[32];
  if (!write_symmetric<8>(weights, block, codes)) return false;
  for (int at = 0; at < 16; ++at) block[2 + at] = codes[at] | codes[at + 16] << 4;
  return true;
}

inline constexpr Format q4_0{
    {"q4_0", 2, 32, 18, packs}, integer_family, {.bits = 4, .zero = 8, .largest = 8}, write_q4_0};

template <>
struct Decoder<q4_0.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 32 * 18 + 2, 16, 4, at % 32); });
  }
};

}  // namespace tftune::formats
