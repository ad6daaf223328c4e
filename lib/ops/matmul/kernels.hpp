// All that an ISA contributes to matmul: activation forms, register tiles and unpacking. packed_product.cpp has the
// loops around them.
#pragma once

#include <string>
#include <vector>

#include "ops/matmul/packing.hpp"

namespace tftune {

constexpr int64_t most_tile_rows = 8;
constexpr int64_t most_tile_panels = 4;

struct MatmulTile {
  const std::byte* x;                              ///< Prepared activations: by block along k, then by the tile's row.
  const std::byte* w;                              ///< The first panel's first group.
  std::array<int64_t, most_tile_panels> panel_at;  ///< From the first panel to each.
  int64_t groups;
  float* sums;  ///< The tile adds to these: its rows, each as wide as the tile.

  /// While it computes, a tile prefetches packed weights, in as many streams as it has panels. For each 256 weights
  /// along k it moves on by `step` bytes. It starts at `ahead`, and after `turn` bytes goes on at `next`.
  struct Prefetch {
    uintptr_t ahead, next;
    int64_t turn, step, panel_stride;

    uintptr_t at(int64_t weights) const {
      const int64_t bytes = (weights * step) >> 8;
      return bytes < turn ? ahead + bytes : next + (bytes - turn);
    }
  } prefetch;
};

/// An AMX tile is so fast that it must do the work around it too, to hide it behind the multiplications.
struct AmxTask : MatmulTile {
  int64_t rows, columns;
  int64_t first_row;     ///< Of W in its panel, if that is wider than the tile.
  std::byte* unpack_to;  ///< Where the tile decodes to as it goes,
  bool keeps;            ///< and whether all of that must stay there for the next tiles.
  bool starts;           ///< In place of `sums`, it adds to the bias, or to zero if that is null.
  const float* bias;
  std::byte* const* y;  ///< If not null, the results go to these rows, and not to `sums`.
  FloatType y_type;
};

using MatmulKernel = void (*)(const MatmulTile& tile);

/// What one row of X becomes, a block at a time, before the tiles read it.
struct ActivationForm {
  int64_t block_length;
  int64_t block_bytes;
  /// Block b goes to `to + b * stride`.
  void (*prepare)(const float* x, int64_t blocks, std::byte* to, int64_t stride);
};

struct MatmulKernels {
  ActivationForm form;
  /// By rows and panels; null past tallest_tile.
  MatmulKernel tiles[most_tile_rows + 1][most_tile_panels + 1];
  /// In place of `tiles` and `unpack`, AMX has one tile that does both. Its tiles take an AmxTask.
  MatmulKernel any_rows;
  /// The tallest tile again, for panels in the encoding `unpacked`. Null where there is nothing to decode.
  MatmulKernel unpacked_tile;
  Encoding unpacked;
  void (*unpack)(const std::byte* panel, int64_t groups, std::byte* to);
};

/// The most rows of a tile of that many panels; 0 if there is no such tile. Every shorter tile exists too.
constexpr int64_t tallest_tile(Family family, Isa isa, int64_t panels) {
  // One row waits for memory, which delivers a tenth more to four streams than to two.
  if (panels > 2) return panels == 4 && isa == Isa::avx512 && family != Family::signs ? 1 : 0;
  if (isa == Isa::portable) return panels > 1 ? 0 : family == Family::integers ? 2 : 4;
  // Two byte sums for each row and panel, the panels' indices, and four registers for a table, a mask and results.
  if (family == Family::signs)
    return std::min(most_tile_rows / panels, (vector_registers(isa) - panels - 4) / panels / 2);
  const bool floats = family != Family::integers;
  if (isa == Isa::avx512) return panels == 1 ? 1 : floats ? 8 : 4;
  if (panels == 2) return isa == Isa::avx2 ? 1 : 0;
  return floats && isa == Isa::avx2 ? 6 : 4;
}

/// The panels of the tallest tile, for which weights may be unpacked.
constexpr int64_t usual_panels(Isa isa) { return isa == Isa::avx512 ? 2 : 1; }

/// Tiles that use an extension of their ISA: one for short dot products, one for small matrices, or AMX.
enum class Tier { plain, dot, matrix, amx_bf16, amx_int8 };

constexpr int64_t amx_rows = 32;
constexpr int64_t amx_columns = 32;

constexpr bool is_amx(Tier tier) { return tier >= Tier::amx_bf16; }

/// fp16 weights would lose bits as bf16. int8 pays only where one scale serves 256 weights and as many activations.
constexpr bool has_amx(const Encoding& encoding, Tier tier) {
  return tier == Tier::amx_bf16 ? encoding.family != Family::f16 : encoding.group == 256 && !encoding.sub_scales;
}

/// A decoded weight becomes a bf16 by being multiplied by this and cut off, which costs no instruction. The error is
/// at most three quarters of the last place, and a weight that fits stays as it is.
constexpr float bf16_rounding_factor = 1 + 0x3p-10F;

struct TierFacts {
  Family family;
  Isa isa;
  Tier tier;
  std::string_view extension;
  std::string_view prefix;  ///< Of its microkernels' names.
};

/// Every tier but the plain ones and AMX. A tier also needs the extensions of those before it in its family and ISA.
constexpr TierFacts extended_tiers[]{{Family::integers, Isa::avx2, Tier::dot, "avx_vnni", "vnni_"},
                                     {Family::integers, Isa::avx512, Tier::dot, "avx512_vnni", "vnni_"},
                                     {Family::integers, Isa::neon, Tier::dot, "asimddp", "dot_"},
                                     {Family::integers, Isa::neon, Tier::matrix, "i8mm", "i8mm_"},
                                     {Family::signs, Isa::avx512, Tier::dot, "avx512_vnni", "vnni_"},
                                     {Family::bf16, Isa::avx512, Tier::dot, "avx512_bf16", "bf16_"}};

/// `wanted` if the ISA has it for the family, and else the plain tier.
constexpr Tier tier_or_plain(Family family, Isa isa, Tier wanted) {
  for (const TierFacts& facts : extended_tiers) {
    if (facts.family == family && facts.isa == isa && facts.tier == wanted) return wanted;
  }
  return Tier::plain;
}

struct MatmulMicrokernel {
  std::string name;
  Tier tier;
  int64_t mr;
  int64_t nr;
};

/// Those that this CPU can run. This is plain data, so it also answers for ISAs that are not built in.
std::vector<MatmulMicrokernel> matmul_microkernels(const CpuInfo& cpu, const Format& format, bool with_amx = true);

/// The config's tile, which is one of those.
MatmulMicrokernel named_microkernel(const CpuInfo& cpu, const Format& format, const Config& config);

/// The kernels for a row of all_formats, of the family that the name says.
template <Isa isa>
const MatmulKernels& integer_kernels(const Format& format, Tier tier);
template <Isa isa>
const MatmulKernels& float_kernels(Family family, Tier tier);
template <Isa isa>
const MatmulKernels& sign_kernels(Tier tier);
template <>
const MatmulKernels& sign_kernels<Isa::portable>(Tier tier);
const MatmulKernels& amx_kernels(const Format& format, Tier tier);

/// Fills in the tiles that the ISA has for a family. `tile` is a template lambda of the rows and the panels.
template <Family family, Isa isa, int64_t index = 0, class Tile>
constexpr void add_tiles(MatmulKernels& kernels, const Tile& tile) {
  constexpr int64_t mr = index / most_tile_panels + 1;
  constexpr int64_t panels = index % most_tile_panels + 1;
  if constexpr (mr <= tallest_tile(family, isa, panels))
    kernels.tiles[mr][panels] = tile.template operator()<mr, panels>();
  if constexpr (index + 1 < most_tile_rows * most_tile_panels) add_tiles<family, isa, index + 1>(kernels, tile);
}

}  // namespace tftune
