// All that an ISA contributes to matmul: activation forms, register tiles and unpacking. packed_product.cpp has the
// loops around them.
#pragma once

#include <string>
#include <vector>

#include "base/team.hpp"
#include "ops/matmul/format.hpp"

namespace tftune {

constexpr int64_t most_tile_rows = 8;
constexpr int64_t most_tile_panels = 4;

struct MatmulTile {
  const std::byte* x;                              ///< Prepared activations: by block along k, then by the tile's row.
  const std::byte* w;                              ///< The first panel's first group.
  std::array<int64_t, most_tile_panels> panel_at;  ///< From the first panel to each.
  int64_t groups;
  /// Of X. With weights in place a tile may be taller, and then also computes sums of whatever follows.
  int64_t rows;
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
  int64_t columns;
  int64_t first_row;     ///< Of W in its panel, if that is wider than the tile.
  std::byte* unpack_to;  ///< Where the tile decodes to as it goes,
  bool keeps;            ///< and whether all of that must stay there for the next tiles.
  bool starts;           ///< In place of `sums`, it adds to the bias, or to zero if that is null.
  const float* bias;
  std::byte* const* y;  ///< If not null, the results go to these rows, and not to `sums`.
  FloatType y_type;
};

using MatmulKernel = void (*)(const MatmulTile& tile);

/// Some rows of W in place, over a part of k that starts at a multiple of Family::chunk.
struct Strip {
  const PanelLayout* layout;
  const std::byte* first;
  int64_t row_bytes, rows;
  int64_t depth;  ///< In weights. Nothing past them may be read.
  int64_t ahead;  ///< From any byte to the one that is worth prefetching as it is read.

  /// Prefetches for the `bytes` from `start` on, which lie in the first row, and for the same ones of other rows.
  [[gnu::always_inline]] void fetch_ahead(const std::byte* start, Range some_rows, int64_t bytes) const {
    for (int64_t row = some_rows.begin; ahead != 0 && row < some_rows.end; ++row) {
      const uintptr_t address = reinterpret_cast<uintptr_t>(start) + ahead + row * row_bytes;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the weights
      for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(reinterpret_cast<const void*>(address + at), 0, 2);
    }
  }
};

constexpr int64_t most_dots_rows = 32;
/// Memory delivers a quarter more to four streams than to one. Each is a quarter of the strip.
constexpr int64_t dots_streams = 4;
/// Of a strip, at most. Memory delivers less in shorter streams.
constexpr int64_t dots_columns = 64;

/// The dot products of each row of a strip with a few rows of X.
struct DotsTask {
  Strip w;
  const std::byte* x;  ///< As for a tile, but a partial block that follows whole ones has its zeros first.
  int64_t x_rows;
  float* sums;  ///< It adds to these, whose rows are `dots_columns` apart.
};

/// What one row of X becomes, a block at a time, before the tiles read it.
struct ActivationForm {
  int64_t block_length;
  int64_t block_bytes;
  /// Block b goes to `to + b * stride`.
  void (*prepare)(const float* x, int64_t blocks, std::byte* to, int64_t stride);
};

struct MatmulKernels {
  ActivationForm form;
  /// By rows and panels; null past tallest_tile, and for a format that does not pack.
  MatmulKernel tiles[most_tile_rows + 1][most_tile_panels + 1]{};
  /// In place of `tiles` and `unpack`, AMX has one tile that does both. Its tiles take an AmxTask.
  MatmulKernel any_rows;
  /// The tallest tile again, for panels in the encoding `unpacked`. Null where there is nothing to decode.
  MatmulKernel unpacked_tile;
  Encoding unpacked;
  void (*unpack)(const std::byte* panel, int64_t groups, std::byte* to) = nullptr;

  /// For weights in place.
  struct InPlace {
    /// For many rows, `fill` makes a panel of a strip, in `encoding`. `tile` is the tallest tile for such panels, or
    /// null if they are as when packed.
    Encoding encoding;
    void (*fill)(const Strip& w, std::byte* panel);
    MatmulKernel tile = nullptr;
    /// For few rows; null where panels serve those too.
    ActivationForm dots_form{};
    void (*dots)(const DotsTask& task) = nullptr;
  } in_place;
};

/// Family::tallest_tile for panels of 16 rows. Each ISA has a limit of its own for `usual_panels`.
template <int64_t on_portable, int64_t on_avx2, int64_t on_avx512>
constexpr int64_t tallest_line_tile(Isa isa, int64_t panels) {
  // One row waits for memory, which delivers a tenth more to four streams than to two.
  if (isa == Isa::avx512) return panels == 2 ? on_avx512 : panels == 3 ? 0 : 1;
  if (isa == Isa::avx2) return panels == 1 ? on_avx2 : panels == 2 ? 1 : 0;
  return panels > 1 ? 0 : isa == Isa::neon ? 4 : on_portable;
}

/// The panels of the tallest tile, for which weights may be unpacked.
constexpr int64_t usual_panels(Isa isa) { return isa == Isa::avx512 ? 2 : 1; }

constexpr int64_t amx_rows = 32;
constexpr int64_t amx_columns = 32;

/// A decoded weight becomes a bf16 by being multiplied by this and cut off, which costs no instruction. The error is
/// at most three quarters of the last place, and a weight that fits stays as it is.
constexpr float bf16_rounding_factor = 1 + 0x3p-10F;

struct MatmulMicrokernel : TierFacts {
  std::string name;
  int64_t mr;
  int64_t nr;
};

/// Those that this CPU can run. This is plain data, so it also answers for ISAs that are not built in.
std::vector<MatmulMicrokernel> matmul_microkernels(const CpuInfo& cpu, const Format& format, bool in_place,
                                                   bool with_amx = true);

/// A name means the same tile on every ISA that has it, so this answers for any machine.
std::optional<MatmulMicrokernel> find_microkernel(const Format& format, std::string_view name);

/// The tile of a legal config.
MatmulMicrokernel named_microkernel(const Format& format, const Config& config);

/// Fills in the tiles that the ISA has for a family. `tile` is a template lambda of the rows and the panels.
template <const Family& family, Isa isa, int64_t index = 0, class Tile>
constexpr void add_tiles(MatmulKernels& kernels, const Tile& tile) {
  constexpr int64_t mr = index / most_tile_panels + 1;
  constexpr int64_t panels = index % most_tile_panels + 1;
  if constexpr (mr <= family.tallest_tile(isa, panels))
    kernels.tiles[mr][panels] = tile.template operator()<mr, panels>();
  if constexpr (index + 1 < most_tile_rows * most_tile_panels) add_tiles<family, isa, index + 1>(kernels, tile);
}

}  // namespace tftune
