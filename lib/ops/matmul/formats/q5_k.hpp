// Q4_K with 32 more bytes before the nibbles. Bit r of byte j is the fifth bit of code j of run r.
#pragma once

#include "ops/matmul/formats/q4_k.hpp"

namespace tftune::formats {

inline void read_q5_k(const uint8_t* block, BlockFields& fields) {
  read_k_scales(block, fields);
  for (int at = 0; at < 128; at += 32) take_nibbles<32>(block + 48 + at, fields.codes + 2 * at);
  for (int run = 0; run < 8; ++run) take_bits<32, true>(block + 16, run, 1, fields.codes + 32 * run);
}

inline constexpr Format q5_k{{"q5_k", 13, 256, 176},
                             integer_family,
                             {.bits = 5, .largest = 31, .group = 256, .sub_scales = true, .minima = true},
                             read_q5_k};

}  // namespace tftune::formats
