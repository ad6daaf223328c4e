// Tiles for weights that are floats, which they widen to fp32. Activations stay fp32, except with AVX-512 BF16, whose
// instruction multiplies pairs of bf16.
#include "ops/matmul/formats.hpp"

// clang-format off
#include "amx_tile.hpp"
#include "float_rows.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// The tiles take the groups of the encodings in parts of this many weights.
constexpr int64_t float_group = 8;

constexpr int64_t float_group_bytes(const Encoding& encoding) { return 2 * float_group * encoding.bits; }

/// With fp16 weights the only error is that of the additions, and short sums keep it small. Pairs need no such
/// care, since their activations are rounded.
constexpr int64_t summed_in_registers = 32;

void copy_groups(const float* x, int64_t groups, std::byte* to, int64_t stride) {
  for (int64_t group = 0; group < groups; ++group)
    std::memcpy(to + group * stride, x + group * float_group, 4 * float_group);
}

/// Only AVX-512 has pairs, and its vector holds two groups.
void round_groups(const float* x, int64_t groups, std::byte* to, int64_t stride) {
  for (; groups > 0; groups -= 2, x += 2 * float_group, to += 2 * stride) {
    std::byte rounded[4 * float_group]{};
    store_bf16(hn::MaskedLoad(hn::FirstN(Floats(), std::min<int64_t>(groups, 2) * float_group), Floats(), x), rounded);
    std::memcpy(to, rounded, 2 * float_group);
    if (groups > 1) std::memcpy(to + stride, rounded + 2 * float_group, 2 * float_group);
  }
}

/// Weight `at` of a group, for a vector of the panel's rows from `row` on.
template <Encoding encoding>
HWY_INLINE FloatVector float_weights(const std::byte* group, int64_t at, int64_t row) {
  if constexpr (encoding.unpacked) return load_floats(group + 64 * at + 4 * row);
  if constexpr (encoding == f16_encoding) return load_halves(group + 32 * at + 2 * row);
  const IntVector pairs = load_words(group + at / 2 * 64 + 4 * row);
  return at % 2 == 0 ? first_bf16(pairs) : second_bf16(pairs);
}

/// With `pairs`, each float of x and of w stands for two bf16.
template <Encoding encoding, bool pairs, int64_t mr, int64_t panels>
void float_tile(const MatmulTile& tile) {
  const Floats d;
  constexpr int64_t nr = panels * line_rows;
  constexpr int64_t nv = lanes == 1 ? 4 : nr / lanes;
  constexpr int64_t steps = pairs ? float_group / 2 : float_group;
  // Many tiles share the fetching for unpacked weights, so each needs to do little.
  constexpr int64_t steps_for_a_line = encoding.unpacked ? steps : steps / 4;
  const MatmulTile::Prefetch fetch = tile.prefetch;
  const int64_t groups = tile.groups * (encoding.group / float_group), x_step = 4 * tile.rows * steps;
  for (int64_t first = 0; first < nr; first += nv * lanes) {
    const std::byte* x = tile.x;
    for (int64_t group = 0; group < groups;) {
      FloatVector sums[mr][nv];
      TFTUNE_UNROLL
      for (int64_t i = 0; i < mr * nv; ++i) sums[i / nv][i % nv] = hn::Zero(d);
      const int64_t end = pairs ? groups : std::min(group + summed_in_registers / float_group, groups);
      for (; group < end; ++group, x += x_step) {
        const uintptr_t ahead = fetch.at(group * float_group);
        TFTUNE_UNROLL
        for (int64_t at = 0; at < steps; ++at) {
          FloatVector w[nv];
          TFTUNE_UNROLL
          for (int64_t v = 0; v < nv; ++v) {
            const int64_t panel = v * lanes / line_rows;
            const int64_t row = first + v * lanes % line_rows;
            const std::byte* weights =
                tile.w + group * float_group_bytes(encoding) + (panel == 0 ? 0 : tile.panel_at[panel]);
            if (at % steps_for_a_line == 0 && v * lanes % line_rows == 0)
              prefetch_address<mr <= 2 ? 3 : 2>(ahead + panel * fetch.panel_stride + at / steps_for_a_line * 64);
            w[v] = float_weights<(pairs ? unpacked_floats : encoding)>(weights, at, row);
            TFTUNE_PIN_VECTOR(w[v].raw);
          }
          TFTUNE_UNROLL
          for (int64_t i = 0; i < mr; ++i) {
            const FloatVector value = hn::Set(d, read_bytes<float>(x + 4 * (i * steps + at)));
            TFTUNE_UNROLL
            for (int64_t v = 0; v < nv; ++v) sums[i][v] = multiply_add<pairs>(w[v], value, sums[i][v]);
          }
        }
      }
      TFTUNE_UNROLL
      for (int64_t i = 0; i < mr * nv; ++i) {
        float* const place = tile.sums + i / nv * nr + first + i % nv * lanes;
        hn::Store(hn::Add(hn::Load(d, place), sums[i / nv][i % nv]), d, place);
      }
    }
  }
}

template <Encoding encoding>
void unpack_floats(const std::byte* panel, int64_t groups, std::byte* to) {
  auto* floats = reinterpret_cast<float*>(to);
  for (int64_t group = 0; group < groups * (encoding.group / float_group);
       ++group, panel += float_group_bytes(encoding)) {
    TFTUNE_UNROLL
    for (int64_t at = 0; at < float_group; ++at, floats += line_rows) {
      for (int64_t row = 0; row < line_rows; row += lanes)
        hn::Store(float_weights<encoding>(panel, at, row), Floats(), floats + row);
    }
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

namespace tftune {
namespace {

template <Encoding encoding, Tier tier>
constexpr MatmulKernels float_tier = [] {
  constexpr bool pairs = tier == Tier::dot, is_short = encoding.bits == 16;
  constexpr int64_t widest = usual_panels(this_isa), tallest = float_family.tallest_tile(this_isa, widest);
  constexpr Encoding filled = pairs ? encoding : unpacked_floats;
  MatmulKernels kernels{};
  kernels.form = {float_group, (pairs ? 2 : 4) * float_group, pairs ? round_groups : copy_groups};
  kernels.in_place = {filled,
                      fill_floats<encoding, (is_short && !pairs)>,
                      float_tile<filled, pairs, tallest, widest>,
                      {8 * lanes, sizeof(FloatBlock), copy_for_dots},
                      row_dots<FloatRow<encoding>>};
  if constexpr (is_short) {
    add_tiles<float_family, this_isa>(
        kernels, []<int64_t mr, int64_t panels>() { return float_tile<encoding, pairs, mr, panels>; });
    if (pairs) return kernels;
    kernels.unpacked_tile = kernels.in_place.tile;
    kernels.unpacked = unpacked_floats;
    kernels.unpack = unpack_floats<encoding>;
  }
  return kernels;
}();

#if HWY_TARGET == HWY_AVX3
template <Encoding encoding>
constexpr MatmulKernels float_tier<encoding, Tier::amx_bf16> = [] {
  MatmulKernels kernels = amx_kernels<encoding.group, nullptr>;
  kernels.in_place = {encoding, fill_floats<encoding, false>};
  return kernels;
}();
#endif

}  // namespace

template <>
const MatmulKernels& float_kernels<this_isa>(const Format& format, Tier tier) {
  return pick_kernels<float_family, this_isa>(
      format, tier, []<size_t index, Tier chosen>() { return &float_tier<all_formats[index].encoding, chosen>; });
}

}  // namespace tftune
