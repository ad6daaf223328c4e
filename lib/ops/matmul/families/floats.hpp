// Weights that are floats.
//
// A group is 32 weights. With bf16, a line has two of them for each row. With fp16, each takes half a line. fp32 is
// never packed.
#pragma once

#include "ops/matmul/kernels.hpp"

namespace tftune {

inline constexpr Encoding bf16_encoding{.bits = 16, .fraction_bits = 7};
inline constexpr Encoding f16_encoding{.bits = 16, .fraction_bits = 10};
inline constexpr Encoding f32_encoding{.bits = 32, .fraction_bits = 23};
inline constexpr Encoding unpacked_floats{.bits = 32, .unpacked = true, .fraction_bits = 23};

constexpr bool is_bf16(const Encoding& encoding) { return encoding.fraction_bits == 7; }

constexpr void check_floats(const Format& format) {
  const Encoding& encoding = format.encoding;
  need((encoding == bf16_encoding || encoding == f16_encoding || encoding == f32_encoding) &&
           format.block_weights == 1 && format.block_bytes == encoding.bits / 8,
       "a block is one bf16, fp16 or fp32");
  need(format.packs == (encoding.bits == 16), "16-bit floats have a packed form, and no others");
}

void dequantize_floats(const Format& format, const std::byte* blocks, std::span<float> weights);
void pack_floats(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel);
template <Isa isa>
const MatmulKernels& float_kernels(const Format& format, Tier tier);
const MatmulKernels& float_kernels_for(const Format& format, Isa isa, Tier tier);

/// fp16 weights would lose bits as bf16. AMX has nothing to decode here, so it pays from two rows.
inline constexpr TierFacts float_tiers[]{{},
                                         {.tier = Tier::dot,
                                          .isa = Isa::avx512,
                                          .extensions = {"avx512_bf16"},
                                          .prefix = "bf16_",
                                          .peak_over_fma = 2,
                                          .in_bf16 = true,
                                          .serves = is_bf16},
                                         [] {
                                           TierFacts facts = amx_bf16_tier;
                                           facts.least_rows = 2;
                                           facts.serves = is_bf16;
                                           return facts;
                                         }()};

inline constexpr Family float_family{.check = check_floats,
                                     .decode = dequantize_floats,
                                     .pack = pack_floats,
                                     .chunk = 32,
                                     .tiers = float_tiers,
                                     .tallest_tile = tallest_line_tile<4, 6, 8>,
                                     .kernels = float_kernels_for};

}  // namespace tftune
