// Rows of the cache and of the mask, read as floats. Nothing past a row's end is read.
#pragma once

#include "ops/attention/kernels.hpp"

// clang-format off
#include "machine/simd_words.hpp"
// clang-format on

template <>
tftune::AttentionKernel tftune::direct_attention<tftune::this_isa>();

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// A step of a row: a block of a quantised type, or else 16 numbers.
template <CacheType type>
class RowStep {
 public:
  static constexpr int64_t width = is_quantised(type) ? 32 : 16;
  static constexpr int64_t bytes = row_bytes(type, width);

  HWY_INLINE RowStep() : scale_(hn::Zero(Floats())) {}

  HWY_INLINE void open(const std::byte* from) {
    from_ = from;
    if constexpr (!is_quantised(type)) return;
#if HWY_TARGET == HWY_SCALAR
    scale_ = load_halves(from);
#else
    const auto scale = hn::Set(hn::Rebind<uint16_t, Floats>(), read_bytes<uint16_t>(from));
    scale_ = hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), scale));
#endif
  }

  HWY_INLINE FloatVector operator[](int64_t at) const {
    if constexpr (type == CacheType::f16) return load_halves(from_ + 2 * at);
    if constexpr (type == CacheType::bf16) return load_bf16(from_ + 2 * at);
    if constexpr (type == CacheType::f32) return load_floats(from_ + 4 * at);
    if constexpr (type == CacheType::q8_0) return scaled(load_widened<int8_t>(from_ + 2 + at));
    const IntVector both = load_widened<uint8_t>(from_ + 2 + at % 16);
    const IntVector codes = at < 16 ? hn::And(both, hn::Set(Ints(), 15)) : hn::ShiftRight<4>(both);
    return scaled(hn::Sub(codes, hn::Set(Ints(), 8)));
  }

 private:
  HWY_INLINE FloatVector scaled(IntVector codes) const { return hn::Mul(hn::ConvertTo(Floats(), codes), scale_); }

  const std::byte* from_ = nullptr;
  FloatVector scale_;
};

/// Writes padded(width) floats, of which the last are zeros.
template <CacheType type>
void decode_row(const std::byte* from, int64_t width, float* to) {
  using Step = RowStep<type>;
  const auto decode_step = [](const std::byte* bytes, float* floats) HWY_ATTR {
    Step step;
    step.open(bytes);
    _Pragma("GCC unroll 4") for (int64_t at = 0; at < Step::width; at += lanes) {
      hn::Store(step[at], Floats(), floats + at);
    }
  };
  int64_t done = 0;
  for (; done + Step::width <= width; done += Step::width, from += Step::bytes) decode_step(from, to + done);
  for (; done % 32 != 0 || done < width; done += Step::width) {
    std::byte tail[Step::bytes]{};
    if (done < width) std::memcpy(tail, from, row_bytes(type, width - done));
    decode_step(tail, to + done);
  }
}

inline void decode_row(CacheType type, const std::byte* from, int64_t width, float* to) {
  using enum CacheType;
  static constexpr void (*decoders[])(const std::byte*, int64_t, float*){
      decode_row<f16>, decode_row<bf16>, decode_row<f32>, decode_row<q8_0>, decode_row<q4_0>};
  decoders[static_cast<int>(type)](from, width, to);
}

inline void decode_query(const AttentionCall& call, int64_t sequence, int64_t head, int64_t query, float* to) {
  const Floats d;
  decode_row(call.q.type, call.q.row(sequence, head, query), call.head, to);
  for (int64_t at = 0; at < call.head; at += lanes)
    hn::Store(hn::Mul(hn::Load(d, to + at), hn::Set(d, call.scale)), d, to + at);
}

/// The keys of a granule that exist, and have a row in the cache.
inline uint32_t present_keys(const AttentionCall& call, int64_t sequence, int64_t granule) {
  const int64_t first = granule * granule_keys, count = std::min(call.keys - first, granule_keys);
  auto present = static_cast<uint32_t>((uint64_t{1} << count) - 1);
  for (int64_t key = 0; call.rows != nullptr && key < count; ++key)
    present &= ~(uint32_t{call.cache_row(sequence, first + key) < 0} << key);
  return present;
}

/// A granule of a row of the mask. Past the last key, it holds zeros.
struct MaskGranule {
  MaskGranule(const AttentionCall& call, const std::byte* row, int64_t granule) {
    const Floats d;
    const int64_t first = granule * granule_keys;
    decode_row(call.mask.type, row + row_bytes(call.mask.type, first), std::min(call.keys - first, granule_keys), bias);
    auto any_bias = hn::FirstN(d, 0);
    _Pragma("GCC unroll 4") for (int64_t at = 0; at < granule_keys; at += lanes) {
      const FloatVector numbers = hn::Load(d, bias + at);
      const auto hidden = hn::Eq(numbers, hn::Set(d, -HUGE_VALF));
      uint8_t bits[8]{};
      hn::StoreMaskBits(d, hidden, bits);
      visible &= ~(uint32_t{read_bytes<std::conditional_t<(lanes > 8), uint16_t, uint8_t>>(bits)} << at);
      any_bias = hn::Or(any_bias, hn::Not(hn::Or(hidden, hn::Eq(numbers, hn::Zero(d)))));
    }
    biased = !hn::AllFalse(d, any_bias);
  }

  alignas(64) float bias[granule_keys];
  uint32_t visible = ~0U;
  bool biased;
};

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
