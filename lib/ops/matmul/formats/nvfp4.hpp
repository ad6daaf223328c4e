// Four scales of eight bits (E4M3), each for 16 of MXFP4's 4-bit floats.
#pragma once

#include "ops/matmul/formats/mxfp4.hpp"

namespace tftune::formats {

/// The same bits in an fp16, which is 256 times smaller. As in ggml, the sign is ignored and NaN is zero.
inline constexpr auto e4m3_as_half = [] {
  std::array<uint16_t, 256> halves{};
  for (int bits = 0; bits < 256; ++bits) halves[bits] = bits == 0x7F ? 0 : (bits & 0x7F) << 7;
  return halves;
}();

inline constexpr Format nvfp4{
    {"nvfp4", 40, 64, 36},
    integer_family,
    {.bits = 4, .zero = 12, .largest = 12, .group = 16, .run = 16, .scale_power = 7, .levels = mxfp4.encoding.levels}};

template <>
struct Decoder<nvfp4.gguf_type> {
  static void decode(const uint8_t* blocks, auto& chunk) {
    chunk.take_scales([=](int at) { return e4m3_as_half[blocks[at / 64 * 36 + at % 64 / 16]]; });
    chunk.take_codes(blocks, [](int at) { return in_planes(at / 64 * 36 + 4, 8, 4, at % 64); });
  }
};

}  // namespace tftune::formats
