// Weights that are small integers with scales, which meet activations rounded to int8.
//
// A group has its codes as lines, then the rows' scales, minimum scales, sub-scales and minima.
#pragma once

#include <numeric>

#include "ops/matmul/kernels.hpp"

namespace tftune {

/// Formats are decoded this many weights at a time.
constexpr int chunk_weights = 256;

/// A decoded chunk, whatever order its format keeps the bits in.
struct alignas(64) ChunkFields {
  uint8_t codes[chunk_weights];
  float scales[16];         ///< For each of the encoding's activation blocks.
  float minimum_scales[8];  ///< Likewise. Without sub-scales, their sign is already turned.
  int16_t sub_scales[16];   ///< For each 16 weights.
  int16_t minima[16];
  uint16_t stored_scales[8], stored_minimum_scales[8];  ///< The bits of the first eight, for the packer.
};

/// Decodes a chunk of each of `count` rows, which are `stride` bytes apart.
using ChunkReader = void (*)(const std::byte* blocks, int64_t stride, int64_t count, ChunkFields* fields);

/// The same for rows that have only `weights` left, from any ISA's reader. The rest get scales that are finite.
void read_chunks(const Format& format, ChunkReader reader, const std::byte* blocks, int64_t stride, int64_t count,
                 int64_t weights, ChunkFields* fields);

/// The chunk that starts at `blocks`, of which `weights` are left.
ChunkFields chunk_fields(const Format& format, const std::byte* blocks, int64_t weights);

/// Leaves out all that the tiles no longer see after unpacking, so that more formats share them. Only x86's plain tiles
/// go `by_size` of the values, and all care only whether their `zero` is 0.
constexpr Encoding unpacked(const Encoding& packed, bool by_size = false, int zero = 0) {
  return {.bits = 8,
          .zero = std::min(zero, 1),
          .largest = !by_size        ? 64
                     : packed.wide() ? 128
                                     : 128 / packed.steps_in_16_bits(),
          .group = packed.activation_block(),
          .run = packed.run,
          .sub_scales = packed.sub_scales,
          .minima = packed.minima,
          .unpacked = true};
}

/// Codes fill lines in bundles: 2 steps of 4-bit codes fill one line, and 8 steps of 5-bit codes fill five.
constexpr int bundle_steps(int bits) { return 8 / std::gcd(8, bits); }
constexpr int bundle_lines(int bits) { return bits / std::gcd(8, bits); }

/// A step's codes are the union of (line >> shift) & mask over the bundle's lines, taken as 32-bit words.
struct CodeBits {
  int shift;
  uint32_t mask;  ///< 0 if the line has none of the step's bits.
};

/// The first steps of a bundle have the low bits of a line each, and so decode with one instruction. The others share
/// the bits that are left over, in order.
constexpr CodeBits code_bits(int bits, int step, int line) {
  const auto in_each_byte = [](int count, int from) { return ((1U << count) - 1) * 0x01010101U << from; };
  if (step < bundle_lines(bits)) return {0, step == line ? in_each_byte(bits, 0) : 0};
  const int wanted = (step - bundle_lines(bits)) * bits;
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
  need(group >= 16 && chunk_weights % group == 0, "a group has 16, 32, 64, 128 or 256 weights");
  need(format.block_weights % group == 0 && chunk_weights % format.block_weights == 0,
       "a block is whole groups, and 256 weights are whole blocks");
  need(run == std::min(group, 32) || (group == 256 && (run == 16 || run == 64)),
       "a run has 32 weights or all of a shorter group, or in a group of 256 also 16 or 64");
  need(!encoding.sub_scales || (group == 256 && run <= 32), "sub-scales need a group of 256, and runs of 16 or 32");
  need(!encoding.minima || encoding.sub_scales || group == 32, "minima need sub-scales, or a group of 32");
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
  }
  if (!format.packs) return;
  need(format.block_weights == group && group >= 32, "a packed block is one group, of at least 32 weights");
  need(run % (4 * bundle_steps(bits)) == 0, "a packed run fills whole lines, which 16 codes of 3, 5 or 7 bits do not");
  need(encoding.scale_power == 0 && (encoding.sub_scales || !encoding.minima), "packed scales are used as they are");
  need(encoding.group_bytes() >= line_rows * format.block_bytes, "a group has no room for all bits of its blocks");
}

void dequantize_integers(const Format& format, const std::byte* blocks, std::span<float> weights);
void pack_integers(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel);
template <Isa isa>
ChunkReader chunk_reader(const Format& format);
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
                                       .decode = dequantize_integers,
                                       .pack = pack_integers,
                                       .chunk = chunk_weights,
                                       .tiers = integer_tiers,
                                       .tallest_tile = tallest_line_tile<2, 4, 4>,
                                       .kernels = integer_kernels_for,
                                       .activation_scale_bits = 24};

}  // namespace tftune
