// Weights that are small integers with scales, which meet activations rounded to int8.
//
// A group has its codes as lines, then the rows' scales, minimum scales, sub-scales and minima.
#pragma once

#include <numeric>

#include "ops/matmul/kernels.hpp"

namespace tftune {

/// Leaves out all that the tiles no longer see after unpacking, so that more formats share them.
constexpr Encoding unpacked(const Encoding& packed) {
  return {.bits = 8,
          .zero = std::min(packed.zero, 1),
          .largest = packed.wide() ? 128 : 128 / packed.steps_in_16_bits(),
          .group = packed.activation_block(),
          .run = packed.run,
          .sub_scales = packed.sub_scales,
          .minima = packed.minima,
          .unpacked = true};
}

/// Codes fill lines in chunks: 2 steps of 4-bit codes fill one line, and 8 steps of 5-bit codes fill five.
constexpr int chunk_steps(int bits) { return 8 / std::gcd(8, bits); }
constexpr int chunk_lines(int bits) { return bits / std::gcd(8, bits); }

/// A step's codes are the union of (line >> shift) & mask over the chunk's lines, taken as 32-bit words.
struct CodeBits {
  int shift;
  uint32_t mask;  ///< 0 if the line has none of the step's bits.
};

/// The first steps of a chunk have the low bits of a line each, and so decode with one instruction. The others share
/// the bits that are left over, in order.
constexpr CodeBits code_bits(int bits, int step, int line) {
  const auto in_each_byte = [](int count, int from) { return ((1U << count) - 1) * 0x01010101U << from; };
  if (step < chunk_lines(bits)) return {0, step == line ? in_each_byte(bits, 0) : 0};
  const int wanted = (step - chunk_lines(bits)) * bits;
  const int offered = line * (8 - bits);
  const int begin = std::max(wanted, offered);
  const int end = std::min(wanted + bits, offered + 8 - bits);
  if (end <= begin) return {0, 0};
  return {bits + wanted - offered, in_each_byte(end - begin, begin - wanted)};
}

constexpr void check_integers(const Format& format) {
  const Encoding& encoding = format.encoding;
  const auto& [bits, zero, group, run] = std::tie(encoding.bits, encoding.zero, encoding.group, encoding.run);
  need(!encoding.unpacked && !encoding.floats(), "integers are packed, and have no fraction");
  need(bits >= 2 && bits <= 8, "a code has 2 to 8 bits");
  need(group == 32 || group == 64 || group == 128 || group == 256, "a group has 32, 64, 128 or 256 weights");
  need(format.block_weights == group, "a block is one group");
  need(run == 32 || (group == 256 && (run == 16 || run == 64)),
       "a run has 32 weights, or in a group of 256 also 16 or 64");
  need(run % (4 * chunk_steps(bits)) == 0, "a run fills whole lines, which 16 codes of 3, 5 or 7 bits do not");
  need(!encoding.sub_scales || (group == 256 && run <= 32), "sub-scales need a group of 256, and runs of 16 or 32");
  need(!encoding.minima || (encoding.sub_scales && run == 32), "minima need sub-scales, and runs of 32");
  need(!encoding.minima || (zero == 0 && !encoding.wide()),
       "minima need a zero of 0, and values up to 64: activations have room for only one correction");
  need(encoding.levels == Encoding{}.levels || (encoding.has_levels() && bits == 4),
       "levels need 4-bit codes, and the last is not 0");

  const int least = encoding.has_levels() ? std::ranges::min(encoding.levels) : bits == 8 ? -128 : -zero;
  const int most = encoding.has_levels() ? std::ranges::max(encoding.levels) : least + (1 << bits) - 1;
  need(encoding.largest >= std::max(-least, most), "a value is beyond `largest`");
  if (encoding.wide()) {
    need(zero == 0 && (bits == 8 || encoding.has_levels()),
         "values beyond 64 need 8-bit codes or levels, and a zero of 0");
  } else {
    need(least + zero >= 0 && most + zero <= 127, "value + zero is from 0 to 127");
    need(zero == 0 || encoding.steps_in_16_bits() == run / 4,
         "with a zero, a run's sums must fit 16 bits: largest * run is at most 512");
  }
  need(encoding.group_bytes() >= line_rows * format.block_bytes, "a group has no room for all bits of its blocks");
}

void decode_integer_block(const Format& format, const uint8_t* block, float* weights);
void pack_integers(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel);
template <Isa isa>
const MatmulKernels& integer_kernels(const Format& format, Tier tier);
const MatmulKernels& integer_kernels_for(const Format& format, Isa isa, Tier tier);

/// No CPU has more than twice as many vector units as FMA units. Integers take two instructions for four FMAs' worth of
/// products, or one that runs no faster than an FMA. AMX makes twice as many products of int8 as of bf16, which pays
/// only where one scale serves 256 weights and as many activations.
inline constexpr TierFacts integer_tiers[]{
    {.peak_over_fma = 4},
    {Tier::dot, Isa::avx2, {"avx_vnni"}, "vnni_", 4},
    {Tier::dot, Isa::avx512, {"avx512_vnni"}, "vnni_", 4},
    {Tier::dot, Isa::neon, {"asimddp"}, "dot_", 4},
    {Tier::matrix, Isa::neon, {"asimddp", "i8mm"}, "i8mm_", 4},
    amx_bf16_tier,
    {.tier = Tier::amx_int8,
     .isa = Isa::avx512,
     .extensions = {"amx_tile"},
     .prefix = "amx_int8_",
     .peak_over_fma = 32,
     .least_rows = 8,
     .serves = [](const Encoding& encoding) { return encoding.group == 256 && !encoding.sub_scales; }}};

inline constexpr Family integer_family{.check = check_integers,
                                       .decode = decode_integer_block,
                                       .pack = pack_integers,
                                       .tiers = integer_tiers,
                                       .tallest_tile = tallest_line_tile<2, 4, 4>,
                                       .kernels = integer_kernels_for,
                                       .activation_scale_bits = 24};

}  // namespace tftune
