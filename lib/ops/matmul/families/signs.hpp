// Weights that are signs with a scale, which multiply as table look-ups.
//
// For four activations q, a table gives for each of the 16 patterns of signs the sum of |q| where the weight's sign
// agrees with q's. One byte shuffle looks that up for a whole panel of rows. Over 32 activations these sums add up to
// some S, and the dot product is 2 S - sum |q|.
// An entry has nine bits, so it is stored, plus one, as a low nibble and the rest. Over eight tables the low parts stay
// at most 120 and the high parts at most 254: bytes hold both for any input, and longer sums use floats.
//
// A panel has a row of W in each byte of a vector. For each group of 128 along k it holds the rows' fp16 scales, in
// order, and then 16 vectors: vector j has byte j of every row's bits.
#pragma once

#include "ops/matmul/activation_scale.hpp"
#include "ops/matmul/families/integers.hpp"

namespace tftune {

constexpr int64_t q1_group = 128;
constexpr int64_t q1_block_bytes = 18;

/// The row that lies in byte `position` of a panel's vectors. The kernels widen bytes to floats with the cheapest
/// instructions, which shuffle them; this order undoes that shuffle in advance.
constexpr int64_t row_at(int64_t position, int64_t rows) {
  const int64_t quarter = position % 16 / 8 * 2 + position % 2;
  return quarter * (rows / 4) + position / 16 * 4 + position % 8 / 2;
}

/// Activations that share a scale.
constexpr int64_t q1_run = 32;
constexpr int64_t runs_per_group = q1_group / q1_run;

/// One row of X over one group.
struct alignas(64) Tables {
  uint8_t low[q1_group / 4][16];
  uint8_t high[q1_group / 4][16];
  float scales[runs_per_group];  ///< Twice each run's scale, for the 2 in 2 S.
  float offset;                  ///< Minus the scaled sum of |q|, and of the ones added to the entries.
};

/// The scale has fp16's 11 significant bits, as ggml stores it, but fp32's range.
inline ActivationScale run_scale(uint32_t largest_bits) {
  const auto [scale, inverse] = activation_scale(largest_bits);
  const auto bits = std::bit_cast<uint32_t>(scale);
  return {std::bit_cast<float>((bits + 0xFFF + ((bits >> 13) & 1)) & ~0x1FFFU), inverse};
}

/// `make` fills the tables of one group.
template <void (*make)(const float* x, Tables& tables)>
constexpr ActivationForm tables_form{q1_group, sizeof(Tables),
                                     [](const float* x, int64_t groups, std::byte* to, int64_t stride) {
                                       for (int64_t group = 0; group < groups; ++group)
                                         make(x + group * q1_group, *reinterpret_cast<Tables*>(to + group * stride));
                                     }};

inline constexpr Encoding sign_encoding{.bits = 1, .zero = 1, .group = q1_group};

constexpr void check_signs(const Format& format) {
  need(format.encoding == sign_encoding && format.block_weights == q1_group && format.block_bytes == q1_block_bytes,
       "a block is an fp16 scale and 128 signs");
}

constexpr int64_t sign_panel_rows(Isa isa) { return isa == Isa::portable ? line_rows : 4 * float_lanes(isa); }

constexpr int64_t tallest_sign_tile(Isa isa, int64_t panels) {
  if (isa == Isa::portable) return panels > 1 ? 0 : 4;
  // Two byte sums for each row and panel, the panels' indices, and four registers for a table, a mask and results.
  return panels > 2 ? 0 : std::min(most_tile_rows / panels, (vector_registers(isa) - panels - 4) / panels / 2);
}

void dequantize_signs(const Format& format, const std::byte* blocks, std::span<float> weights);
/// In place, a strip is simply packed.
void fill_signs(const Strip& w, std::byte* panel);
void pack_signs(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel);
template <Isa isa>
const MatmulKernels& sign_kernels(const Format& format, Tier tier);
template <>
const MatmulKernels& sign_kernels<Isa::portable>(const Format& format, Tier tier);
const MatmulKernels& sign_kernels_for(const Format& format, Isa isa, Tier tier);
Config sign_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format);
Config square_sign_blocks(const CpuInfo& cpu);

/// No CPU has more than twice as many vector units as FMA units, and a panel takes 46 instructions for 128 FMAs' worth.
constexpr double sign_peak = 2 * 128 / 46.0;

inline constexpr TierFacts sign_tiers[]{{.peak_over_fma = sign_peak, .row_cost = 48},
                                        {.tier = Tier::dot,
                                         .isa = Isa::avx512,
                                         .extensions = {"avx512_vnni"},
                                         .prefix = "vnni_",
                                         .peak_over_fma = sign_peak,
                                         .row_cost = 48},
                                        amx_bf16_tier};

inline constexpr Family sign_family{.check = check_signs,
                                    .decode = dequantize_signs,
                                    .panel_rows = sign_panel_rows,
                                    .pack = pack_signs,
                                    .chunk = q1_group,
                                    .tiers = sign_tiers,
                                    .tallest_tile = tallest_sign_tile,
                                    .offers_short_tiles = true,
                                    .kernels = sign_kernels_for,
                                    .activation_scale_bits = 11,
                                    .defaults = sign_defaults,
                                    .worth_trying = [](int64_t mr, int64_t m) { return mr < 2 * m; },
                                    .least_mc = 4,
                                    .rule_of_thumb = square_sign_blocks};

}  // namespace tftune
