// IQ1_S's codebook, with the sign of the eighth for each 8 weights and a sub-scale for each 16. The fp16 scale is
// scattered over the top nibbles of the sub-scales' four words.
#pragma once

#include "ops/matmul/codebooks.hpp"

namespace tftune::formats {

inline constexpr Format iq1_m{
    {"iq1_m", 29, 256, 56},
    integer_family,
    {.bits = 2, .zero = 9, .largest = 9, .group = 256, .run = 16, .sub_scales = true, .scale_power = -3}};

template <>
struct Decoder<iq1_m.gguf_type> {
  static void decode(const uint8_t* block, auto& chunk) {
    const auto scale =
        static_cast<uint16_t>((read_bytes<uint64_t>(block + 48) >> 12 & 0x000F000F000F000F) * 0x0001001001001000 >> 48);
    chunk.take_scales([=](int) { return scale; });
    chunk.take_sub_scales(block, 1, [](int at) { return in_sequence(48 + at / 64 * 2, 3, at % 64 / 16).as_bit(1); });
    chunk.look_up(
        iq1_codebook, block, [](int at) { return Field{at / 8}; },
        [](int at) {
          return Field{32 + at / 16, at / 8 % 2 * 4, 3, 8};
        });
    chunk.take_codes(block, [](int at) { return Field{32 + at / 16, at / 8 % 2 * 4 + 3, 1, 1}; });
  }
};

}  // namespace tftune::formats
