// The vector kernels of families/signs.hpp. Byte shuffles have no scalar form in Highway, so signs_portable.cpp
// stands in for that ISA.
#include "ops/matmul/formats.hpp"

// clang-format off
#include "amx_tile.hpp"
// clang-format on

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

using ByteVector = hn::Vec<Bytes>;

constexpr int64_t panel = sign_panel_rows(this_isa);
constexpr int64_t group_bytes = q1_block_bytes * panel;

/// About 4 KiB for each panel, which covers the latency of memory at one core's bandwidth.
constexpr int64_t groups_ahead = 4096 / group_bytes;

/// Each 128-bit block holds four activations, as a dword with |q| in byte 1 if q is positive and else in byte 0.
/// Shuffle j picks, for each pattern of signs, the byte of activation j that the pattern's bit j names.
alignas(16) constexpr auto term_shuffles = [] {
  std::array<std::array<uint8_t, 16>, 4> shuffles{};
  for (int j = 0; j < 4; ++j) {
    for (int pattern = 0; pattern < 16; ++pattern) shuffles[j][pattern] = 4 * j + ((pattern >> j) & 1);
  }
  return shuffles;
}();

HWY_INLINE ByteVector nibble_shift(ByteVector bytes, int bits, uint8_t mask) {
  return hn::And(hn::BitCast(Bytes(), hn::ShiftRightSame(hn::BitCast(Words(), bytes), bits)), hn::Set(Bytes(), mask));
}

HWY_INLINE void store_tables(IntVector q, uint8_t* low, uint8_t* high) {
  const Bytes d;
  const auto parts = hn::BitCast(d, hn::Max(hn::ShiftLeft<8>(q), hn::Neg(q)));
  ByteVector terms[4];
  TFTUNE_UNROLL
  for (int j = 0; j < 4; ++j) terms[j] = hn::TableLookupBytes(parts, hn::LoadDup128(d, term_shuffles[j].data()));
  const auto first = hn::Add(terms[0], terms[1]);
  const auto second = hn::Add(terms[2], terms[3]);
  // The rounding average is (first + second + 1) / 2 with the ninth bit kept, hence the one in every entry.
  hn::Store(nibble_shift(hn::AverageRound(first, second), 3, 31), d, high);
  hn::Store(hn::And(hn::Add(hn::Add(first, second), hn::Set(d, 1)), hn::Set(d, 15)), d, low);
}

void make_tables(const float* x, Tables& tables) {
  const Floats d;
  ActivationScale scales[runs_per_group];
  TFTUNE_UNROLL
  for (int64_t run = 0; run < runs_per_group; ++run) {
    // Compared as integers, so that NaN is the largest of all.
    auto largest = hn::Zero(Ints());
    for (int64_t at = run * q1_run; at < (run + 1) * q1_run; at += lanes) {
      largest = hn::Max(largest, hn::BitCast(Ints(), hn::Abs(hn::LoadU(d, x + at))));
    }
    scales[run] = run_scale(hn::GetLane(hn::MaxOfLanes(Ints(), largest)));
  }
  auto offset = hn::Zero(d);
  for (int64_t run = 0; run < runs_per_group; ++run) {
    // Each of the eight table entries has 1 added, and the dot product doubles their sum S: 16 in all.
    auto magnitudes = hn::Set(Ints(), 16 / lanes);
    for (int64_t at = run * q1_run; at < (run + 1) * q1_run; at += lanes) {
      const auto q = hn::NearestInt(hn::Mul(hn::LoadU(d, x + at), hn::Set(d, scales[run].inverse)));
      magnitudes = hn::Add(magnitudes, hn::Abs(q));
      store_tables(q, &tables.low[0][0] + 4 * at, &tables.high[0][0] + 4 * at);
    }
    offset = hn::NegMulAdd(hn::ConvertTo(d, magnitudes), hn::Set(d, scales[run].scale), offset);
    tables.scales[run] = 2 * scales[run].scale;
  }
  tables.offset = hn::GetLane(hn::SumOfLanes(d, offset));
}

/// From pairs of a low and a high byte, low + 16 * high as 32-bit integers: the even pairs, then the odd ones.
template <bool vnni>
HWY_INLINE void widen(ByteVector pairs, IntVector& even, IntVector& odd) {
  const Ints d;
  const IntVector words = hn::BitCast(d, pairs);
  if constexpr (vnni) {
    even = add_quads<true>(hn::Zero(d), words, hn::Set(d, 0x00001001));
    odd = add_quads<true>(hn::Zero(d), words, hn::Set(d, 0x10010000));
    return;
  }
#if defined(__x86_64__)
  const IntVector sums = byte_pairs(words, hn::Set(d, 0x10011001));
#else
  const auto both = hn::BitCast(Words(), pairs);
  const auto sums =
      hn::BitCast(d, hn::Add(hn::And(both, hn::Set(Words(), 255)), hn::ShiftLeft<4>(hn::ShiftRight<8>(both))));
#endif
  even = hn::And(sums, hn::Set(d, 0xFFFF));
  odd = hn::ShiftRight<16>(sums);
}

/// Of the low parts, then of the high ones.
using ByteSums = ByteVector[2];

/// Sums the look-ups of one run of 32 for every row and panel of the tile.
template <int64_t mr, int64_t nv>
HWY_INLINE void look_up_run(const Tables* tables, int64_t run, const uint8_t* bits, int64_t panel_stride,
                            uintptr_t ahead, ByteSums (&results)[mr][nv][runs_per_group]) {
  const Bytes d;
  ByteSums sums[mr][nv];
  TFTUNE_UNROLL
  for (int64_t nibble = 0; nibble < 8; ++nibble) {
    ByteVector patterns[nv];
    TFTUNE_UNROLL
    for (int64_t v = 0; v < nv; ++v) {
      const int64_t at = v * panel_stride + nibble / 2 * panel;
      if (nibble * panel / 2 % 64 == 0 && nibble % 2 == 0) prefetch_address(ahead + at);
      const auto loaded = hn::LoadU(d, bits + at);
      patterns[v] = nibble % 2 == 0 ? hn::And(loaded, hn::Set(d, 15)) : nibble_shift(loaded, 4, 15);
    }
    TFTUNE_UNROLL
    for (int64_t i = 0; i < 2 * mr; ++i) {
      const auto table = hn::LoadDup128(d, (i % 2 == 0 ? tables[i / 2].low : tables[i / 2].high)[8 * run + nibble]);
      TFTUNE_UNROLL
      for (int64_t v = 0; v < nv; ++v) {
        ByteVector& sum = sums[i / 2][v][i % 2];
        const auto found = hn::TableLookupBytes(table, patterns[v]);
        sum = nibble == 0 ? found : hn::Add(sum, found);
        // Without this the compiler regroups the additions, and runs out of registers.
        TFTUNE_PIN_VECTOR(sum.raw);
      }
    }
  }
  TFTUNE_UNROLL
  for (int64_t i = 0; i < mr; ++i) {
    TFTUNE_UNROLL
    for (int64_t v = 0; v < 2 * nv; ++v) results[i][v / 2][run][v % 2] = sums[i][v / 2][v % 2];
  }
}

/// Scales one row's and one panel's sums for a group, and adds them to `totals`.
template <bool vnni>
HWY_INLINE void add_group(const ByteSums (&sums)[runs_per_group], const Tables& tables, const std::byte* weight_scales,
                          float* totals) {
  const Floats d;
  FloatVector dots[4];
  TFTUNE_UNROLL
  for (int64_t run = 0; run < runs_per_group; ++run) {
    IntVector wide[4];
    widen<vnni>(hn::InterleaveLower(Bytes(), sums[run][0], sums[run][1]), wide[0], wide[1]);
    widen<vnni>(hn::InterleaveUpper(Bytes(), sums[run][0], sums[run][1]), wide[2], wide[3]);
    TFTUNE_UNROLL
    for (int64_t q = 0; q < 4; ++q) {
      dots[q] = hn::MulAdd(hn::ConvertTo(d, wide[q]), hn::Set(d, tables.scales[run]),
                           run == 0 ? hn::Set(d, tables.offset) : dots[q]);
    }
  }
  TFTUNE_UNROLL
  for (int64_t q = 0; q < 4; ++q) {
    const FloatVector scale = load_halves(weight_scales + 2 * q * lanes);
    hn::Store(hn::MulAdd(dots[q], scale, hn::Load(d, totals + q * lanes)), d, totals + q * lanes);
  }
}

template <int64_t mr, int64_t nv, bool vnni>
void sign_tile(const MatmulTile& tile) {
  const int64_t panel_stride = tile.panel_at[1];
  const int64_t lead = std::min(groups_ahead, tile.groups);
  for (int64_t group = 0; group < tile.groups; ++group) {
    const Tables* tables = reinterpret_cast<const Tables*>(tile.x) + group * mr;
    const std::byte* weights = tile.w + group * group_bytes;
    const int64_t past_end = group + lead - tile.groups;
    const uintptr_t ahead = past_end < 0 ? reinterpret_cast<uintptr_t>(weights) + lead * group_bytes
                                         : tile.prefetch.next + past_end * group_bytes;
    for (int64_t v = 0; v < nv; ++v) {
      for (int64_t at = 0; at < 2 * panel; at += 64) prefetch_address(ahead + v * panel_stride + at);
    }
    ByteSums sums[mr][nv][runs_per_group];
#pragma GCC unroll 1
    for (int64_t run = 0; run < runs_per_group; ++run) {
      const int64_t at = (2 + 4 * run) * panel;
      look_up_run<mr, nv>(tables, run, reinterpret_cast<const uint8_t*>(weights) + at, panel_stride, ahead + at, sums);
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < mr; ++i) {
      TFTUNE_UNROLL
      for (int64_t v = 0; v < nv; ++v)
        add_group<vnni>(sums[i][v], tables[i], weights + v * panel_stride, tile.sums + (i * nv + v) * panel);
    }
  }
}

#if HWY_TARGET == HWY_AVX3
/// For AMX: decodes weights 32 `unit` to 32 `unit` + 31 of one quarter of the rows of a panel.
HWY_INLINE void decode_signs(const AmxTask& tile, int64_t half, uint64_t unit, std::byte* to) {
  const int64_t quarter = tile.first_row / line_rows + half;
  const std::byte* group = tile.w + unit / runs_per_group * q1_block_bytes * panel;
  const FloatVector negative =
      hn::Mul(load_halves(group + 2 * lanes * quarter), hn::Set(Floats(), -bf16_rounding_factor));
  const __m512i twice = _mm512_shuffle_epi8(_mm512_castps_si512(negative.raw), within_lanes(0x03020302));
  // This undoes row_at, and puts a row's byte into all four of its lane.
  const __m512i pick = _mm512_add_epi8(_mm512_set4_epi32(0x06060606, 0x04040404, 0x02020202, 0),
                                       _mm512_set1_epi8(static_cast<char>(quarter / 2 * 8 + quarter % 2)));
  TFTUNE_UNROLL
  for (uint64_t byte = 0; byte < 4; ++byte) {
    const __m512i bits =
        _mm512_shuffle_epi8(load_words(group + (2 + unit % runs_per_group * 4 + byte) * panel).raw, pick);
    TFTUNE_UNROLL
    for (int bit = 0; bit < 8; bit += 2, to += 64) {
      const __m512i moved = _mm512_sllv_epi16(bits, _mm512_set1_epi32((15 - bit) | (14 - bit) << 16));
      constexpr int first_xor_second_and_third = 0x78;
      _mm512_store_si512(
          to, _mm512_ternarylogic_epi32(twice, moved, _mm512_set1_epi16(INT16_MIN), first_xor_second_and_third));
    }
  }
}
#endif

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

namespace tftune {
namespace {

template <Tier tier>
constexpr MatmulKernels sign_tier = [] {
  MatmulKernels kernels{};
  kernels.form = tables_form<make_tables>;
  kernels.in_place = {sign_encoding, fill_signs};
  add_tiles<sign_family, this_isa>(kernels,
                                   []<int64_t mr, int64_t nv>() { return sign_tile<mr, nv, tier == Tier::dot>; });
  return kernels;
}();

#if HWY_TARGET == HWY_AVX3
template <>
constexpr MatmulKernels sign_tier<Tier::amx_bf16> = [] {
  MatmulKernels kernels = amx_kernels<q1_group, decode_signs>;
  kernels.in_place = {sign_encoding, fill_signs};
  return kernels;
}();
#endif

}  // namespace

template <>
const MatmulKernels& sign_kernels<this_isa>(const Format& format, Tier tier) {
  return pick_kernels<sign_family, this_isa>(format, tier, []<size_t, Tier chosen>() { return &sign_tier<chosen>; });
}

}  // namespace tftune
#endif
