// What a file in formats/ supplies: the facts of one of GGUF's formats, and how to read and write one of its blocks.
#pragma once

#include <cmath>
#include <cstring>

#include "base/memory.hpp"
#include "base/short_floats.hpp"
#include "ops/matmul/family.hpp"

namespace tftune {

struct Format : WeightFormat {
  using Writer = bool (*)(const float* weights, uint8_t* block);

  constexpr Format(const WeightFormat& facts, const Family& own, const Encoding& its, Writer writer = nullptr)
      : WeightFormat(facts), family(&own), encoding(its), write(writer) {
    own.check(*this);
  }

  const Family* family;
  Encoding encoding;
  /// The quantiser, if there is one. It returns false if the format cannot hold these weights.
  Writer write;
};

namespace formats {

/// For WeightFormat::packs. Each packed form adds several seconds to the build.
constexpr bool packs = true;

/// Specialised for each format of integers. Its `decode(blocks, chunk)` tells a Chunk (kernels/chunk.hpp) where the
/// bits of 256 weights lie, as functions of a weight's position. That one description is compiled for every ISA.
template <int gguf_type>
struct Decoder;

/// `count` bits, from bit `bit` of byte `byte` on, which are those from bit `to` on of some number.
struct Field {
  int byte, bit = 0, count = 8, to = 0;

  constexpr Field as_bit(int first) const { return {byte, bit, count, first}; }
};

constexpr Field no_bits{0, 0, 0};

/// Number `index` of numbers that follow each other from byte `first` on, least significant bit first.
constexpr Field in_sequence(int first, int count, int index) {
  return {first + index * count / 8, index * count % 8, count};
}

/// The usual order of codes: `width` numbers take the lowest bits of as many bytes, the next take the bits above
/// those, and so on until these bytes are full.
constexpr Field in_planes(int first, int width, int count, int index) {
  const Field plane = in_sequence(0, count, index / width);
  return {first + plane.byte * width + index % width, plane.bit, count};
}

inline uint16_t half_at(const uint8_t* bytes) { return read_bytes<uint16_t>(bytes); }

}  // namespace formats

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
