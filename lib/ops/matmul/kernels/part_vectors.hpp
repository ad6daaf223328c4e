// Vectors as the decoders see them: one, two or four parts of 16 bytes, between which nothing moves. They are the
// compiler's own vector types, which also exist for the portable ISA, and compile several times as fast as Highway's.
#pragma once

#include "byte_products.hpp"

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

constexpr int vector_parts = std::max<int>(lanes / 4, 1);
constexpr int register_width = 16 * vector_parts;

template <class Element, int bytes>
struct VectorType {
  using Type [[gnu::vector_size(bytes)]] = Element;
};
template <class Element, int bytes = register_width>
using VectorOf = typename VectorType<Element, bytes>::Type;

using U8s = VectorOf<uint8_t>;
using U16s = VectorOf<uint16_t>;
using I16s = VectorOf<int16_t>;
using U32s = VectorOf<uint32_t>;
using I32s = VectorOf<int32_t>;
using F32s = VectorOf<float>;

/// The same bits as another type of vector, which may be Highway's.
template <class To, class From>
HWY_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Vector>
HWY_INLINE Vector vector_at(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
HWY_INLINE void put_vector(Vector vector, void* to) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

/// Each part from its own offset. Equal offsets cost less if they are constants.
template <class Offset>
HWY_INLINE U8s load_parts(const void* base, const Offset (&at)[vector_parts]) {
  const auto* const bytes = static_cast<const uint8_t*>(base);
#if HWY_TARGET == HWY_AVX3
  __m512i all = _mm512_broadcast_i32x4(vector_at<__m128i>(bytes + at[0]));
  TFTUNE_UNROLL
  for (int part = 1; part < 4; ++part) {
    if (__builtin_constant_p(at[part] == at[part - 1]) && at[part] == at[part - 1]) continue;
    all = _mm512_mask_broadcast_i32x4(all, 0xFFFF << 4 * part & 0xFFFF, vector_at<__m128i>(bytes + at[part]));
  }
  return as<U8s>(all);
#elif HWY_TARGET == HWY_AVX2
  const auto first = vector_at<__m128i>(bytes + at[0]);
  if (__builtin_constant_p(at[0] == at[1]) && at[0] == at[1]) return as<U8s>(_mm256_broadcastsi128_si256(first));
  return as<U8s>(_mm256_inserti128_si256(_mm256_castsi128_si256(first), vector_at<__m128i>(bytes + at[1]), 1));
#else
  return vector_at<U8s>(bytes + at[0]);
#endif
}

/// With these intrinsics, a part that is only stored takes no shuffle.
HWY_INLINE void split_parts(U8s vector, VectorOf<uint64_t, 16> (&parts)[vector_parts]) {
  using Part = VectorOf<uint64_t, 16>;
#if HWY_TARGET == HWY_AVX3
  const auto all = as<__m512i>(vector);
  parts[0] = as<Part>(_mm512_castsi512_si128(all));
  parts[1] = as<Part>(_mm512_extracti32x4_epi32(all, 1));
  parts[2] = as<Part>(_mm512_extracti32x4_epi32(all, 2));
  parts[3] = as<Part>(_mm512_extracti32x4_epi32(all, 3));
#elif HWY_TARGET == HWY_AVX2
  parts[0] = as<Part>(_mm256_castsi256_si128(as<__m256i>(vector)));
  parts[1] = as<Part>(_mm256_extracti128_si256(as<__m256i>(vector), 1));
#else
  parts[0] = as<Part>(vector);
#endif
}

/// Each index names a byte of its own part, or gives a zero if its top bit is set.
#if HWY_TARGET == HWY_SCALAR
[[gnu::noinline]] U8s pick_bytes(U8s bytes, U8s indices) {
  U8s picked{};
  for (int at = 0; at < 16; ++at) picked[at] = indices[at] < 16 ? bytes[indices[at]] : 0;
  return picked;
}
#else
HWY_INLINE U8s pick_bytes(U8s bytes, U8s indices) {
  return as<U8s>(hn::TableLookupBytesOr0(as<hn::Vec<Bytes>>(bytes), as<hn::Vec<Bytes>>(indices)));
}
#endif

/// Each of `bits` has one bit.
HWY_INLINE U8s where_set(U8s bytes, U8s bits, U8s then, U8s otherwise) {
#if HWY_TARGET == HWY_AVX3
  return as<U8s>(_mm512_mask_mov_epi8(as<__m512i>(otherwise),
                                      _mm512_test_epi8_mask(as<__m512i>(bytes), as<__m512i>(bits)), as<__m512i>(then)));
#else
  return (bytes & bits) == bits ? then : otherwise;
#endif
}

HWY_INLINE U8s in_every_part(const void* sixteen_bytes) {
  constexpr int offsets[vector_parts]{};
  return load_parts(sixteen_bytes, offsets);
}

HWY_INLINE F32s widen_halves(VectorOf<uint16_t, register_width / 2> halves) {
#if HWY_TARGET == HWY_SCALAR
  return F32s{widen_half(halves[0]), widen_half(halves[1]), widen_half(halves[2]), widen_half(halves[3])};
#else
  return as<F32s>(hn::PromoteTo(Floats(), as<hn::Vec<hn::Rebind<hwy::float16_t, Floats>>>(halves)));
#endif
}

template <class Element, int half, size_t... at>
HWY_INLINE U32s zip_parts(U32s one, U32s other, std::index_sequence<at...> /*elements*/) {
  constexpr size_t each = 16 / sizeof(Element);
  return as<U32s>(
      __builtin_shufflevector(as<VectorOf<Element>>(one), as<VectorOf<Element>>(other),
                              (at / each * each + (half * each + at % each) / 2 + at % 2 * sizeof...(at))...));
}

/// In each part, the elements of the first or the second halves in turns.
template <class Element, int half>
HWY_INLINE U32s zip_parts(U32s one, U32s other) {
  return zip_parts<Element, half>(one, other, std::make_index_sequence<register_width / sizeof(Element)>());
}

/// The rows of a panel that one vector holds.
constexpr int vector_rows = register_width / 4;

/// Takes 16 bytes from each of `vector_rows` rows. Vector j gets word j of every row, as a line has it.
HWY_INLINE void rows_to_lines(const void* first, int64_t stride, U32s (&lines)[4]) {
  int64_t offsets[vector_parts];
  TFTUNE_UNROLL
  for (int part = 0; part < vector_parts; ++part) offsets[part] = 4 * part * stride;
  U32s rows[4];
  TFTUNE_UNROLL
  for (int row = 0; row < 4; ++row)
    rows[row] = as<U32s>(load_parts(static_cast<const std::byte*>(first) + row * stride, offsets));
  const U32s low[]{zip_parts<uint32_t, 0>(rows[0], rows[1]), zip_parts<uint32_t, 0>(rows[2], rows[3])};
  const U32s high[]{zip_parts<uint32_t, 1>(rows[0], rows[1]), zip_parts<uint32_t, 1>(rows[2], rows[3])};
  lines[0] = zip_parts<uint64_t, 0>(low[0], low[1]);
  lines[1] = zip_parts<uint64_t, 1>(low[0], low[1]);
  lines[2] = zip_parts<uint64_t, 0>(high[0], high[1]);
  lines[3] = zip_parts<uint64_t, 1>(high[0], high[1]);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
