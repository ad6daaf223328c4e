// 256 weights of one row in registers, and the steps with which a format's Decoder puts them there.
#pragma once

#include "chunk_plan.hpp"
#include "ops/matmul/formats.hpp"

// clang-format off
#include "part_vectors.hpp"
// clang-format on

// The portable decoders serve dequantize() and old CPUs. Unrolled, they would take longer to compile than the others.
#if HWY_TARGET == HWY_SCALAR
#define TFTUNE_EACH_VECTOR _Pragma("GCC unroll 1")
#else
#define TFTUNE_EACH_VECTOR TFTUNE_UNROLL
#endif

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// A number for each `span` weights of a chunk.
template <class Element, int span>
struct ChunkVectors {
  using Order = ChunkOrder<Element, span, vector_parts>;

  /// The number that belongs to each part of vector `index` of the codes, in all the elements of that part.
  HWY_INLINE VectorOf<Element> spread(int index) const { return spread(index, index); }

  /// Likewise, but the second half of each part is for vector `other`, whose numbers lie in the same vector.
  HWY_INLINE VectorOf<Element> spread(int index, int other) const {
    const auto picks_for = [](int vector) {
      const uint64_t first = vector * 16 / span % Order::slots * sizeof(Element);
      return first * 0x0101010101010101 + (sizeof(Element) == 2 ? 0x0100010001000100 : 0x0302010003020100);
    };
    VectorOf<uint64_t> picks{};
    TFTUNE_UNROLL
    for (int half = 0; half < 2 * vector_parts; ++half) picks[half] = picks_for(half % 2 == 0 ? index : other);
    return as<VectorOf<Element>>(pick_bytes(as<U8s>(vectors[index * 16 / span / Order::slots]), as<U8s>(picks)));
  }

  /// In the order of the weights.
  HWY_INLINE void store(Element* to) const {
    constexpr int used = std::min(Order::in_part, Order::slots);
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < Order::vectors; ++index) {
      VectorOf<uint64_t, 16> parts[vector_parts];
      split_parts(as<U8s>(vectors[index]), parts);
      TFTUNE_EACH_VECTOR
      for (int part = 0; part < vector_parts; ++part) {
        Element* const place = to + part * Order::in_part + index * used;
        used == Order::slots ? put_vector(parts[part], place) : put_vector(uint64_t{parts[part][0]}, place);
      }
    }
  }

  /// The reverse of store().
  HWY_INLINE void load(const Element* from) {
    constexpr int used = std::min(Order::in_part, Order::slots);
    *this = {};
    TFTUNE_EACH_VECTOR
    for (int at = 0; at < Order::vectors * vector_parts; ++at) {
      __builtin_memcpy(reinterpret_cast<std::byte*>(vectors) + 16 * at,
                       from + at % vector_parts * Order::in_part + at / vector_parts * used, used * sizeof(Element));
    }
  }

  VectorOf<Element> vectors[Order::vectors];
};

using ChunkCodes = ChunkVectors<uint8_t, 1>;
using ChunkShorts = ChunkVectors<int16_t, 16>;
constexpr int code_vectors = ChunkCodes::Order::vectors;

template <class FieldOf, class Element, int span, int limit, int up = 0>
constexpr FieldPlan<Element, span, vector_parts> field_plan(FieldOf(), limit, up);

template <const auto& plan>
HWY_INLINE U8s fetch_fields(const uint8_t* bytes, int index) {
  const U8s window = load_parts(bytes, plan.windows[index]);
  if constexpr (plan.shuffles) return pick_bytes(window, vector_at<U8s>(plan.picks[index]));
  return window;
}

/// The bits of vector `index` of the codes.
template <const auto& plan>
HWY_INLINE U8s code_fields(const uint8_t* bytes, int index) {
  constexpr formats::Field first = plan.first;
  const U8s fetched = fetch_fields<plan>(bytes, index), mask = U8s{} + uint8_t{((1 << first.count) - 1) << first.to};
  if constexpr (first.count == 8) {
    return fetched;
  } else if constexpr (plan.by_words) {
    // The first shift is the same for several vectors, and the second for all of a vector's words.
    auto words = as<U32s>(fetched);
    if constexpr (plan.uneven) words >>= vector_at<U32s>(plan.word_bits[index]);
    const int rest = plan.least_bits[index] - first.to;
    return as<U8s>(rest >= 0 ? words >> rest : words << -rest) & mask;
  } else {
    static_assert(first.count == 1, "four neighbours may lie at different bits only if each has one");
    return where_set(fetched, vector_at<U8s>(plan.factors[index]), mask, U8s{});
  }
}

/// Vector `index` of 16-bit numbers. Their bits only move up, by a multiplication.
template <const auto& plan>
HWY_INLINE U16s short_fields(const uint8_t* bytes, int index) {
  const U16s moved = as<U16s>(fetch_fields<plan>(bytes, index)) * vector_at<U16s>(plan.factors[index]);
  if constexpr (plan.whole_bytes) return moved;
  return moved & vector_at<U16s>(plan.masks[index]);
}

/// A vector of the codebook's points at these indices, which follow each other within a part.
template <class Point, class Index>
HWY_INLINE U8s points_at(const Point* points, const Index& index_of) {
  constexpr int count = register_width / sizeof(Point);
#if HWY_TARGET == HWY_AVX2
  // A load that fills the vector and a blend take less time than an insertion, or than AMD's gather.
  __m256i all[count];
  TFTUNE_EACH_VECTOR
  for (int at = 0; at < count; ++at) all[at] = as<__m256i>(VectorOf<Point>{} + points[index_of(at)]);
  if constexpr (count == 8) {
    TFTUNE_EACH_VECTOR
    for (int at = 0; at < 4; ++at) all[at] = _mm256_blend_epi32(all[2 * at], all[2 * at + 1], 0xAA);
  }
  return as<U8s>(
      _mm256_blend_epi32(_mm256_blend_epi32(all[0], all[1], 0xCC), _mm256_blend_epi32(all[2], all[3], 0xCC), 0xF0));
#else
  VectorOf<Point> all{};
  TFTUNE_EACH_VECTOR
  for (int at = 0; at < count; ++at) all[at] = points[index_of(at)];
  return as<U8s>(all);
#endif
}

/// Each step takes the chunk's first byte, and functions from a weight's position to a Field.
template <size_t format_index>
class Chunk {
  static constexpr const Format& format = all_formats[format_index];
  using Halves = VectorOf<uint16_t, 16>;

 public:
  static constexpr Encoding encoding = format.encoding;
  static constexpr int bytes = chunk_weights / format.block_weights * format.block_bytes;
  static constexpr int scale_span = std::min(encoding.group, 32);
  using Scales = ChunkVectors<float, scale_span>;

  void decode(const std::byte* blocks) {
    formats::Decoder<format.gguf_type>::decode(reinterpret_cast<const uint8_t*>(blocks), *this);
  }

  /// These two take a function that gives the scale's bits.
  template <std::invocable<int> BitsOf>
  void take_scales(const BitsOf& bits_of) {
    take_halves(bits_of, stored_scales);
  }
  template <std::invocable<int> BitsOf>
  void take_minimum_scales(const BitsOf& bits_of) {
    take_halves(bits_of, stored_minimum_scales);
  }

  /// For blocks of 32 weights, from the place of the first one's scale.
  void take_scales(const uint8_t* first) {
    stored_scales[0] = half_of_each_block(first) & uint16_t{encoding.exponent ? 0xFF : 0xFFFF};
  }
  void take_minimum_scales(const uint8_t* first) { stored_minimum_scales[0] = half_of_each_block(first); }

  /// A sub-scale is a signed byte made of the fields, plus `added`.
  template <class... FieldOf>
  void take_sub_scales(const uint8_t* block, int16_t added, FieldOf... /*fields*/) {
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < ChunkShorts::Order::vectors; ++index)
      sub_scales.vectors[index] = (as<I16s>(shorts<16, 8, FieldOf...>(block, index)) >> 8) + added;
  }

  template <class... FieldOf>
  void take_minima(const uint8_t* block, FieldOf... /*fields*/) {
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < ChunkShorts::Order::vectors; ++index)
      minima.vectors[index] = as<I16s>(shorts<16, 8, FieldOf...>(block, index) >> 8);
  }

  /// Flips the codes' bits where the field's are set. Codes start at zero.
  template <class FieldOf>
  void take_codes(const uint8_t* block, FieldOf /*field*/) {
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < code_vectors; ++index)
      codes.vectors[index] ^= code_fields<field_plan<FieldOf, uint8_t, 1, bytes>>(block, index);
  }

  /// A byte is a fraction of 256, and a field's `bit` counts its digits in base 3, from the most significant.
  template <class FieldOf>
  void take_trits(const uint8_t* block, FieldOf /*field*/) {
    static constexpr const auto& plan = field_plan<FieldOf, uint8_t, 1, bytes>;
    static constexpr auto powers = [] {
      std::array<std::array<uint16_t, register_width / 2>, code_vectors> table{};
      for (int at = 0; at < chunk_weights; at += 2) {
        const int vector = at / register_width, element = at % register_width;
        table[vector][element / 2] = std::array{1, 3, 9, 27, 81}[std::countr_zero(plan.factors[vector][element])];
      }
      return table;
    }();
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < code_vectors; ++index) {
      const auto pairs = as<U16s>(fetch_fields<plan>(block, index));
      const auto power = vector_at<U16s>(powers[index].data());
      const auto rest = as<VectorOf<int8_t>>((((pairs * power) & 0xFF) | (pairs & 0xFF00) * power) ^ 0x8080);
      codes.vectors[index] = as<U8s>(-(rest > 85 - 128) - (rest > 170 - 128));
    }
  }

  /// The codes are the points at the indices that the fields make.
  template <class Point, size_t size, class... FieldOf>
  void look_up(const formats::Codebook<Point, size>& codebook, const uint8_t* block, FieldOf... fields) {
    constexpr int span = sizeof(Point), each = 16 / span;
    using Order = typename ChunkVectors<uint16_t, span>::Order;
    U16s indices[Order::vectors];
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < Order::vectors; ++index) indices[index] = shorts<span, 0, FieldOf...>(block, index);
#if HWY_TARGET == HWY_AVX3
    (static_cast<void>(fields), ...);
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < code_vectors; ++index) {
      const Point first = index * each % 8 * 0x0202 + (Point{0x8080808080808080 >> (64 - 8 * span)} << 16 | 0x0100);
      const VectorOf<Point, 16> picks =
          first + as<VectorOf<Point, 16>>(span == 4 ? VectorOf<uint32_t, 16>{0, 0x202, 0x404, 0x606}
                                                    : VectorOf<uint32_t, 16>{0, 0, 0x202, 0});
      const auto wide = as<__m512i>(pick_bytes(as<U8s>(indices[index * each / 8]), in_every_part(&picks)));
      codes.vectors[index] = as<U8s>(span == 4 ? _mm512_i32gather_epi32(wide, codebook.points, 4)
                                               : _mm512_i64gather_epi64(wide, codebook.points, 8));
    }
#else
    // Four at a time go to an integer register. By way of memory, a chunk would take a quarter longer on Zen 3.
    uint64_t fours[vector_parts]{};
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < code_vectors; ++index) {
      codes.vectors[index] = points_at(codebook.points, [&](int at) HWY_ATTR -> uint64_t {
        const int slot = index * each + at % each, vector = slot / 8, element = at / each * 8 + slot % 8;
        if constexpr (size <= 256) return block[(fields(Order::weight(vector, element)).byte | ...)];
        // They are asked for in order. Shifting the register itself spares a copy.
        uint64_t& four = fours[at / each];
        four = element % 4 == 0 ? as<VectorOf<uint64_t>>(indices[vector])[element / 4] : four >> 16;
        TFTUNE_PIN_INTEGER(four);
        return element % 4 == 3 ? four : four & 0xFFFF;
      });
    }
#endif
  }

  /// Negates the values whose bits are set, in a field for each 8 weights. If that has only seven bits, the eighth
  /// makes the number of negative values even.
  template <class FieldOf>
  void take_signs(const uint8_t* block, FieldOf /*field*/) {
    constexpr int vectors = ChunkVectors<uint16_t, 8>::Order::vectors;
    U16s signs[vectors];
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < vectors; ++index) {
      signs[index] = shorts<8, 8, FieldOf>(block, index);
      if constexpr (FieldOf()(0).count == 7) {
        U16s parity = signs[index] ^ signs[index] << 4;
        parity ^= parity << 2;
        signs[index] |= (parity ^ parity << 1) & 0x8000;
      }
    }
    const auto bit = as<U8s>(VectorOf<uint64_t>{} + 0x8040201008040201);
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < code_vectors; ++index) {
      const uint64_t first = (index % 4 * 4 + 1) * 0x0101010101010101ULL;
      const VectorOf<uint64_t, 16> picks{first, first + 0x0202020202020202};
      const U8s own = pick_bytes(as<U8s>(signs[index / 4]), in_every_part(&picks));
      U8s& code = codes.vectors[index];
      code = where_set(own, bit, uint8_t{2 * encoding.zero} - code, code);
    }
  }

  HWY_INLINE Scales scales() const { return widened(stored_scales, encoding.scale_power, false); }
  HWY_INLINE Scales minimum_scales() const { return widened(stored_minimum_scales, 0, !encoding.sub_scales); }

  ChunkCodes codes;
  ChunkShorts sub_scales, minima;
  Halves stored_scales[32 / scale_span], stored_minimum_scales[32 / scale_span];

 private:
  template <int span, int up, class... FieldOf>
  static HWY_INLINE U16s shorts(const uint8_t* block, int index) {
    return (short_fields<field_plan<FieldOf, uint16_t, span, bytes, up>>(block, index) | ...);
  }

  /// On x86 each is one instruction: a blend with the 16 bytes that have it in the right place.
  template <int block = 7>
  static HWY_INLINE Halves half_of_each_block(const uint8_t* first) {
    static_assert(format.block_weights == 32 && format.block_bytes >= 4);
    const auto window = vector_at<Halves>(first + block * (format.block_bytes - 2));
    if constexpr (block == 0) {
      return window;
    } else {
      constexpr auto pick = [](int at) { return at == block ? 8 + at : at; };
      return __builtin_shufflevector(half_of_each_block<block - 1>(first), window, 0, pick(1), pick(2), pick(3),
                                     pick(4), pick(5), pick(6), pick(7));
    }
  }

  template <class BitsOf>
  static HWY_INLINE void take_halves(const BitsOf& bits_of, Halves* to) {
    TFTUNE_EACH_VECTOR
    for (int at = 0; at < 32 / scale_span; ++at) {
      const auto one = [&](int place) -> uint16_t { return bits_of((8 * at + place) * scale_span); };
      to[at] = Halves{one(0), one(1), one(2), one(3), one(4), one(5), one(6), one(7)};
    }
  }

  static HWY_INLINE Scales widened(const Halves* stored, int power, bool negated) {
    Scales scales;
    TFTUNE_EACH_VECTOR
    for (int index = 0; index < Scales::Order::vectors; ++index) {
#if HWY_TARGET == HWY_AVX3
      // Unused elements repeat others. As zeros they could stand for subnormal numbers, which are slow.
      const auto both = _mm256_set_m128i(as<__m128i>(stored[32 / scale_span - 1]), as<__m128i>(stored[0]));
      const auto halves = as<VectorOf<uint16_t, 32>>(
          encoding.group == 256 ? _mm256_broadcastw_epi16(as<__m128i>(stored[0]))
          : scale_span == 16    ? both
                                : _mm256_permutexvar_epi32(_mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3),
                                                           _mm256_castsi128_si256(as<__m128i>(stored[0]))));
#else
      const auto four = [&](int part) HWY_ATTR {
        const int first = part * Scales::Order::in_part + 4 * index;
        return as<VectorOf<uint64_t, 16>>(stored[first / 8])[first / 4 % 2];
      };
#if HWY_TARGET == HWY_AVX2
      const auto halves = scale_span == 32 ? stored[0] : as<Halves>(VectorOf<uint64_t, 16>{four(0), four(1)});
#else
      const auto halves = as<VectorOf<uint16_t, 8>>(four(0));
#endif
#endif
      F32s scale;
      if constexpr (encoding.exponent) {
        // The second term is the larger one for the two exponents whose scales are subnormal.
        const auto exponents = __builtin_convertvector(halves, I32s);
        const I32s normal = (exponents - 1) * (1 << 23), small = (exponents + 1) << 21;
        scale = as<F32s>(normal > small ? normal : small);
      } else {
        scale = widen_halves(halves);
      }
      if (power != 0) scale *= power > 0 ? static_cast<float>(1 << power) : 1.0F / static_cast<float>(1 << -power);
      scales.vectors[index] = negated ? -scale : scale;
    }
    return scales;
  }
};

template <size_t format>
[[gnu::flatten]] void read_chunk_fields(const std::byte* blocks, int64_t stride, int64_t count, ChunkFields* fields) {
  constexpr Encoding encoding = Chunk<format>::encoding;
  for (; count > 0; --count, blocks += stride, ++fields) {
    Chunk<format> chunk{};
    chunk.decode(blocks);
    chunk.codes.store(fields->codes);
    chunk.scales().store(fields->scales);
    if constexpr (encoding.sub_scales) chunk.sub_scales.store(fields->sub_scales);
    if constexpr (encoding.minima) chunk.minimum_scales().store(fields->minimum_scales);
    if constexpr (encoding.minima && encoding.sub_scales) chunk.minima.store(fields->minima);
    if constexpr (all_formats[format].packs) {
      put_vector(chunk.stored_scales[0], fields->stored_scales);
      if constexpr (encoding.minima) put_vector(chunk.stored_minimum_scales[0], fields->stored_minimum_scales);
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
