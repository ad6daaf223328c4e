// An fp16 scale, the fifth bits of 32 codes, and their nibbles. A value is its code minus 16.
#pragma once

#include "ops/matmul/format.hpp"

namespace tftune::formats {

inline void read_q5_0(const uint8_t* block, BlockFields& fields) {
  fields.scale = read_bytes<uint16_t>(block);
  take_nibbles<16>(block + 6, fields.codes);
  const auto fifth_bits = read_bytes<uint32_t>(block + 2);
  for (int at = 0; at < 32; ++at) fields.codes[at] |= ((fifth_bits >> at) & 1) << 4;
}

inline constexpr Format q5_0{{"q5_0", 6, 32, 22}, {.bits = 5, .zero = 16, .largest = 16}, read_q5_0, nullptr};

}  // namespace tftune::formats
