// What a header in families/ supplies. Formats are of one family if one method multiplies them. The loops around the
// tiles, the op and the tuner know a family only through this record.
#pragma once

#include "machine/isa.hpp"
#include "ops/matmul/encoding.hpp"
#include "tftune/matmul.hpp"

namespace tftune {

struct Format;
struct MatmulKernels;
struct MatmulMicrokernel;
struct PanelLayout;

/// Tiles may use an extension of their ISA: one for short dot products, one for small matrices, or AMX.
enum class Tier { plain, dot, matrix, amx_bf16, amx_int8 };

constexpr bool is_amx(Tier tier) { return tier >= Tier::amx_bf16; }

/// What holds for all of a family's microkernels of one tier.
struct TierFacts {
  Tier tier = Tier::plain;
  Isa isa = Isa::portable;  ///< Every ISA has the plain tier.
  std::array<std::string_view, 2> extensions{};
  std::string_view prefix{};  ///< Of its microkernels' names.
  double peak_over_fma = 1;
  bool in_bf16 = false;  ///< It rounds both operands to bf16, and neither to int8.
  /// Preparing a row of X takes about as long as reading this many rows from memory, if a weight has one bit.
  double row_cost = 32;
  int64_t least_rows = 1;  ///< Of X, for it to be the default.
  bool (*serves)(const Encoding& encoding) = [](const Encoding& /*encoding*/) { return true; };

  constexpr bool covers(Isa kernel_isa, const Encoding& encoding) const {
    return (tier == Tier::plain || isa == kernel_isa) && serves(encoding);
  }
};

/// In a cycle, AMX makes 512 products of bf16, and two FMA units make 32. It decodes more slowly than the other tiles,
/// and then takes as long for 1 row as for 16.
inline constexpr TierFacts amx_bf16_tier{.tier = Tier::amx_bf16,
                                         .isa = Isa::avx512,
                                         .extensions = {"amx_tile"},
                                         .prefix = "amx_bf16_",
                                         .peak_over_fma = 16,
                                         .in_bf16 = true,
                                         .least_rows = 12};

/// The defaults that suit panels of 16 rows.
Config line_defaults(const CpuInfo& cpu, const Problem& problem, const Format& format);

struct Family {
  // Blocks, as GGUF stores them.

  /// Calls `need` with all that the other functions assume of a format.
  void (*check)(const Format& format);
  void (*decode)(const Format& format, const std::byte* blocks, std::span<float> weights);

  // Panels.

  /// The rows of W in one: 16 times a power of two.
  int64_t (*panel_rows)(Isa isa) = [](Isa /*isa*/) { return line_rows; };
  /// Packs `present` rows, and may leave the others as they are. It must only move, invert or repeat bits.
  void (*pack)(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel);
  /// Blocks along k of weights in place are multiples of this.
  int64_t chunk;

  // Tiles.

  /// The plain tier first, and the fastest last.
  std::span<const TierFacts> tiers;
  /// The most rows of a tile of that many panels; 0 if there is no such tile. Every shorter tile exists too.
  int64_t (*tallest_tile)(Isa isa, int64_t panels);
  /// The microkernels are the tiles of 1, 2, 4 and 8 rows, and not only the tallest.
  bool offers_short_tiles = false;
  const MatmulKernels& (*kernels)(const Format& format, Isa isa, Tier tier);
  /// The significant bits of the scale with which the tiles round activations to int8; 0 if they do not.
  int activation_scale_bits = 0;

  // Configs.

  /// Without AMX. The family has the knobs that this sets.
  Config (*defaults)(const CpuInfo& cpu, const Problem& problem, const Format& format) = line_defaults;
  /// Whether the tuner tries a tile of `mr` rows on `m` rows.
  bool (*worth_trying)(int64_t mr, int64_t m) = [](int64_t mr, int64_t m) { return mr > 1 || m <= 2; };
  /// The smallest mc that it tries.
  int64_t least_mc = 32;
  /// The blocks that other libraries hard-code, if any.
  Config (*rule_of_thumb)(const CpuInfo& cpu) = [](const CpuInfo& /*cpu*/) { return Config{}; };
};

[[noreturn]] void refuse_format(const char* why);

/// A format is a constant, so an unmet need is an error of the compiler's, which quotes `why`.
constexpr void need(bool met, const char* why) {
  if (!met) refuse_format(why);
}

}  // namespace tftune
