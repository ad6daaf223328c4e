// Conversions between float and the bits of the two 16-bit floats. They round to nearest, ties to even.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace tftune {

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return static_cast<uint16_t>((nan ? bits | 0x400000 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// In C++, GCC 12 has _Float16 only on x86, and Clang 14 not there. Both have ARM's older name where they lack it.
#if defined(__x86_64__) && defined(__FLT16_MAX__)
using Half = _Float16;
#else
using Half = __fp16;
#endif

inline float half_to_float(uint16_t bits) {
  Half half;
  std::memcpy(&half, &bits, sizeof half);
  return half;
}

inline uint16_t float_to_half(float value) {
  const auto half = static_cast<Half>(value);
  return std::bit_cast<uint16_t>(half);
}

// The same, but for the payload of a NaN, for loops over whole arrays that are compiled without F16C. There the two
// above are calls into libgcc, which take up to four times as long.

inline float widen_half(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t exponent_offset = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + (exponent_offset << 23));
  return bits >= 0x8000 ? -value : value;
}

inline uint16_t narrow_to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  uint32_t half = 0x7E00;
  if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // The last bit of a float near 0.5 is worth 2^-24, so this sum rounds to a subnormal half.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FF;
  } else if (magnitude <= 0x7F800000) {
    half = std::min((magnitude - ((127U - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13, 0x7C00U);
  }
  return static_cast<uint16_t>(half | ((bits >> 16) & 0x8000));
}

}  // namespace tftune
