// An fp16 scale, and 32 indices of IQ4_XS's levels.
#pragma once

#include "ops/matmul/formats/iq4_xs.hpp"

namespace tftune::formats {

inline constexpr Format iq4_nl{
    {"iq4_nl", 20, 32, 18, packs}, integer_family, {.bits = 4, .largest = 127, .levels = iq4_xs.encoding.levels}};

template <>
struct Decoder<iq4_nl.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales(blocks);
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 32 * 18 + 2, 16, 4, at % 32); });
  }
};

}  // namespace tftune::formats
