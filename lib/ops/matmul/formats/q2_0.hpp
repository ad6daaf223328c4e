// An fp16 scale, and 64 codes of two bits, least significant first. A value is its code minus 1.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline void read_q2_0(const uint8_t* block, BlockFields& fields) {
  fields.scale = read_bytes<uint16_t>(block);
  for (int at = 0; at < 16; ++at) {
    const uint32_t nibbles = (block[2 + at] * 0x1001U) & 0x000F000F;
    const uint32_t codes = (nibbles * 0x41) & 0x03030303;
    std::memcpy(fields.codes + 4 * at, &codes, sizeof codes);
  }
}

inline constexpr Format q2_0{
    {"q2_0", 42, 64, 18}, integer_family, {.bits = 2, .zero = 1, .largest = 2, .group = 64}, read_q2_0};

}  // namespace tftune::formats
