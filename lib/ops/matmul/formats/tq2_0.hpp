// 256 codes of two bits, in planes of 32 bytes, and an fp16 scale. A value is its code minus 1.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

inline void read_tq2_0(const uint8_t* block, BlockFields& fields) {
  for (int part = 0; part < 8; ++part) take_bits<32>(block + part / 4 * 32, part % 4 * 2, 2, fields.codes + 32 * part);
  fields.scale = read_bytes<uint16_t>(block + 64);
}

inline constexpr Format tq2_0{
    {"tq2_0", 35, 256, 66}, integer_family, {.bits = 2, .zero = 1, .largest = 2, .group = 256, .run = 64}, read_tq2_0};

}  // namespace tftune::formats
