// The look-up method of signs.hpp, one row at a time.
#include "ops/matmul/families/signs.hpp"

namespace tftune {
namespace {

constexpr int64_t portable_panel = sign_panel_rows(Isa::portable);

void make_portable_tables(const float* x, Tables& tables) {
  tables.offset = 0;
  for (int64_t run = 0; run < runs_per_group; ++run, x += q1_run) {
    uint32_t largest = 0;
    for (int64_t at = 0; at < q1_run; ++at) largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(x[at])));
    const auto [scale, inverse] = run_scale(largest);
    int magnitudes = 16;  // Each of the eight table entries has 1 added, and the dot product doubles their sum.
    for (int64_t table = 0; table < 8; ++table) {
      int entries[16] = {1};
      for (int j = 0; j < 4; ++j) {
        const int q = inverse == 0 ? 0 : static_cast<int>(std::lrint(x[4 * table + j] * inverse));
        magnitudes += std::abs(q);
        for (int pattern = 0; pattern < 1 << j; ++pattern) {
          entries[pattern + (1 << j)] = entries[pattern] + std::max(q, 0);
          entries[pattern] += std::max(-q, 0);
        }
      }
      for (int pattern = 0; pattern < 16; ++pattern) {
        tables.low[8 * run + table][pattern] = entries[pattern] & 15;
        tables.high[8 * run + table][pattern] = entries[pattern] >> 4;
      }
    }
    tables.scales[run] = 2 * scale;
    tables.offset -= scale * static_cast<float>(magnitudes);
  }
}

float portable_dot(const Tables& tables, const std::byte* bits) {
  float dot = tables.offset;
  for (int64_t run = 0; run < runs_per_group; ++run) {
    int low = 0;
    int high = 0;
    for (int64_t table = 8 * run; table < 8 * run + 8; table += 2, bits += portable_panel) {
      const int patterns = std::to_integer<int>(*bits);
      low += tables.low[table][patterns & 15] + tables.low[table + 1][patterns >> 4];
      high += tables.high[table][patterns & 15] + tables.high[table + 1][patterns >> 4];
    }
    dot += tables.scales[run] * static_cast<float>(low + 16 * high);
  }
  return dot;
}

/// `mr` is a run-time value here, so that every tile runs the same instructions and gives the same bits.
[[gnu::noinline]] void portable_tile(const MatmulTile& tile, int64_t mr) {
  const auto* tables = reinterpret_cast<const Tables*>(tile.x);
  for (int64_t group = 0; group < tile.groups; ++group) {
    const std::byte* weights = tile.w + group * q1_block_bytes * portable_panel;
    for (int64_t position = 0; position < portable_panel; ++position) {
      const int64_t row = row_at(position, portable_panel);
      const float scale = widen_half(read_bytes<uint16_t>(weights + 2 * row));
      for (int64_t i = 0; i < mr; ++i) {
        tile.sums[i * portable_panel + row] +=
            scale * portable_dot(tables[group * mr + i], weights + 2 * portable_panel + position);
      }
    }
  }
}

constexpr MatmulKernels portable_sign_kernels = [] {
  MatmulKernels kernels{};
  kernels.form = tables_form<make_portable_tables>;
  kernels.in_place = {sign_encoding, fill_signs};
  add_tiles<sign_family, Isa::portable>(kernels, []<int64_t mr, int64_t>() -> MatmulKernel {
    return [](const MatmulTile& tile) { portable_tile(tile, mr); };
  });
  return kernels;
}();

}  // namespace

template <>
const MatmulKernels& sign_kernels<Isa::portable>(const Format& /*format*/, Tier /*tier*/) {
  return portable_sign_kernels;
}

}  // namespace tftune
