// What a file in formats/ supplies: the facts of one of GGUF's formats, and how to read and write one of its blocks.
#pragma once

#include <cmath>
#include <cstring>

#include "base/memory.hpp"
#include "base/short_floats.hpp"
#include "ops/matmul/family.hpp"

namespace tftune {

/// A block of integer weights, whatever order its format keeps the bits in.
struct BlockFields {
  uint8_t codes[256];
  uint16_t scale;
  uint16_t minimum_scale;
  int8_t sub_scales[16];
  uint8_t minima[8];
};

struct Format : WeightFormat {
  using Reader = void (*)(const uint8_t* block, BlockFields& fields);
  using Writer = bool (*)(const float* weights, uint8_t* block);

  constexpr Format(const WeightFormat& facts, const Family& own, const Encoding& packed, Reader reader,
                   Writer writer = nullptr)
      : WeightFormat(facts), family(&own), encoding(packed), read(reader), write(writer) {
    own.check(*this);
  }

  const Family* family;
  Encoding encoding;
  /// The decoder and the packer both work from this. Floats need none.
  Reader read;
  /// The quantiser, if there is one. It returns false if the format cannot hold these weights.
  Writer write;
};

/// `bits` bits of each of eight bytes, from bit `shift` up.
[[gnu::always_inline]] inline uint64_t bits_of_bytes(const uint8_t* bytes, int shift, int bits) {
  return (read_bytes<uint64_t>(bytes) >> shift) & (((uint64_t{1} << bits) - 1) * 0x0101010101010101);
}

/// Sets `count` codes to such bits of as many bytes, or with `high` the bits of the codes above their low nibbles.
template <int count, bool high = false>
[[gnu::always_inline]] inline void take_bits(const uint8_t* bytes, int shift, int bits, uint8_t* codes) {
#pragma GCC unroll 8
  for (int at = 0; at < count; at += 8) {
    uint64_t eight = bits_of_bytes(bytes + at, shift, bits);
    if (high) eight = eight << 4 | read_bytes<uint64_t>(codes + at);
    std::memcpy(codes + at, &eight, sizeof eight);
  }
}

/// The usual order of 4-bit codes: `count` low nibbles, and then the high nibbles of the same bytes.
template <int count>
void take_nibbles(const uint8_t* bytes, uint8_t* codes) {
  take_bits<count>(bytes, 0, 4, codes);
  take_bits<count>(bytes, 4, 4, codes + count);
}

/// False if the value is too large for an fp16, or is not finite.
inline bool write_half(float value, uint8_t* to) {
  const uint16_t bits = float_to_half(value);
  std::memcpy(to, &bits, sizeof bits);
  return std::abs(value) < 65520;
}

/// The first weight of the largest magnitude; NaN if any is NaN.
inline float extreme_weight(const float* weights, int count) {
  float extreme = 0;
  for (int at = 0; at < count; ++at) {
    if (std::abs(weights[at]) > std::abs(extreme) || std::isnan(weights[at])) extreme = weights[at];
  }
  return extreme;
}

/// 0 where the inverse would overflow. Such a scale is 0 as an fp16 anyway.
inline float inverse_of(float scale) { return std::abs(scale) < 0x1p-126F ? 0 : 1 / scale; }

}  // namespace tftune
