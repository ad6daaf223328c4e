// An fp16 scale and minimum scale, a 6-bit sub-scale and minimum for each 32 weights, and 256 nibbles.
#pragma once

#include "ops/matmul/families/integers.hpp"

namespace tftune::formats {

/// Of the 12 bytes, the first eight hold the sub-scales and minima of runs 0 to 3. Their top bits, and a nibble each of
/// the last four bytes, hold those of runs 4 to 7.
inline void read_k_scales(const uint8_t* block, BlockFields& fields) {
  fields.scale = read_bytes<uint16_t>(block);
  fields.minimum_scale = read_bytes<uint16_t>(block + 2);
  for (int run = 0; run < 4; ++run) {
    const int scale = block[4 + run];
    const int minimum = block[8 + run];
    const int nibbles = block[12 + run];
    fields.sub_scales[run] = static_cast<int8_t>(scale & 63);
    fields.minima[run] = minimum & 63;
    fields.sub_scales[run + 4] = static_cast<int8_t>((scale >> 6) * 16 + (nibbles & 15));
    fields.minima[run + 4] = (minimum >> 6) * 16 + (nibbles >> 4);
  }
}

inline void read_q4_k(const uint8_t* block, BlockFields& fields) {
  read_k_scales(block, fields);
  for (int at = 0; at < 128; at += 32) take_nibbles<32>(block + 16 + at, fields.codes + 2 * at);
}

bool write_q4_k(const float* weights, uint8_t* block);

inline constexpr Format q4_k{{"q4_k", 12, 256, 144},
                             integer_family,
                             {.bits = 4, .largest = 15, .group = 256, .sub_scales = true, .minima = true},
                             read_q4_k,
                             write_q4_k};

}  // namespace tftune::formats
