#include "ops/matmul/packing.hpp"

#include "base/fail.hpp"
#include "ops/matmul/formats.hpp"
#include "ops/matmul/sign_tables.hpp"
#include "ops/product/grid.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

/// Writes one row's four bytes in each line.
template <int bits>
void pack_codes(const uint8_t* codes, int count, uint8_t* lines) {
  constexpr int line_count = chunk_lines(bits);
  constexpr int steps = chunk_steps(bits);
  for (const uint8_t* end = codes + count; codes < end; codes += 4 * steps) {
#pragma GCC unroll 8
    for (int line = 0; line < line_count; ++line, lines += 64) {
      uint32_t word = 0;
#pragma GCC unroll 8
      for (int step = 0; step < steps; ++step) {
        const auto [shift, mask] = code_bits(bits, step, line);
        word |= (read_bytes<uint32_t>(codes + 4 * step) & mask) << shift;
      }
      std::memcpy(lines, &word, sizeof word);
    }
  }
}

void pack_integers(const Format& format, const uint8_t* block, int64_t row, uint8_t* group) {
  const Encoding& encoding = format.encoding;
  BlockFields fields;
  format.read(block, fields);
  constexpr std::array packers{pack_codes<2>, pack_codes<3>, pack_codes<4>, pack_codes<5>,
                               pack_codes<6>, pack_codes<7>, pack_codes<8>};
  packers[encoding.bits - 2](fields.codes, encoding.group, group + 4 * row);
  if (encoding.exponent) {
    group[encoding.scales_at() + row] = static_cast<uint8_t>(fields.scale);
  } else {
    std::memcpy(group + encoding.scales_at() + 2 * row, &fields.scale, 2);
  }
  if (!encoding.sub_scales) return;
  const int runs = encoding.group / encoding.run;
  uint8_t* const sub_scales = group + encoding.sub_scales_at(0) + row;
  for (int run = 0; run < runs; ++run) sub_scales[line_rows * run] = fields.sub_scales[run];
  if (!encoding.minima) return;
  std::memcpy(group + encoding.minimum_scales_at() + 2 * row, &fields.minimum_scale, 2);
  uint8_t* const minima = group + encoding.minima_at(0) + 2 * row;
  for (int run = 0; run < runs; run += 2) std::memcpy(minima + line_rows * run, fields.minima + run, 2);
}

/// Each row in turn has `piece` of its bytes.
template <int64_t piece>
void interleave(const std::byte* rows, int64_t present, int64_t row_bytes, std::byte* panel) {
  for (int64_t at = 0; at < row_bytes; at += piece, panel += piece * line_rows) {
    for (int64_t row = 0; row < present; ++row) {
      const std::byte* from = rows + row * row_bytes + at;
      at + piece <= row_bytes ? std::memcpy(panel + piece * row, from, piece)
                              : std::memcpy(panel + piece * row, from, 2);
    }
  }
}

void pack_signs(const std::byte* blocks, int64_t present, int64_t groups, int64_t rows, std::byte* panel) {
  for (int64_t group = 0; group < groups; ++group, panel += q1_block_bytes * rows) {
    for (int64_t position = 0; position < rows; ++position) {
      const int64_t row = row_at(position, rows);
      if (row >= present) continue;
      const std::byte* block = blocks + (row * groups + group) * q1_block_bytes;
      std::memcpy(panel + 2 * row, block, 2);
      for (int64_t j = 2; j < q1_block_bytes; ++j) panel[j * rows + position] = block[j];
    }
  }
}

}  // namespace

PanelLayout::PanelLayout(std::string_view op, const WeightsDescription& description, Isa kernel_isa)
    : format(require_format(description.format)), weights(description), isa(kernel_isa) {
  weights.format = format.name;
  const auto& [name, n, k, experts] = weights;
  if (n < 0) reject("{}: n must be at least 0; got {}", op, n);
  if (experts < 1 || experts > INT32_MAX) reject("{}: experts must be from 1 to {}; got {}", op, INT32_MAX, experts);
  require_whole_blocks(op, format, "k", k);
  checked_elements(std::array{k, std::max<int64_t>(n, 1), experts}, fmt::format("{}: the weights", op));
  checked_elements(std::array{n, experts}, fmt::format("{}: the weights' rows", op));
  const Encoding& encoding = format.encoding;
  const int64_t groups = divide_up(k, encoding.group);
  rows = panel_rows(encoding.family, isa);
  row_bytes = stored_bytes(format, k);
  group_bytes = rows / line_rows * encoding.group_bytes();
  panel_bytes = groups * group_bytes;
  const bool wasteful = 10 * divide_up(n, rows) * panel_bytes > 11 * n * stored_bytes(format, groups * encoding.group);
  loose_rows = wasteful ? n % rows : 0;
  panels = divide_up(n - loose_rows, rows);
  expert_bytes = panels * panel_bytes + loose_rows * row_bytes;
}

void PanelLayout::pack(const std::byte* blocks, int64_t present, std::byte* panel) const {
  const Encoding& encoding = format.encoding;
  const int64_t groups = weights.k / encoding.group;
  if (present < rows || groups * encoding.group < weights.k) std::fill_n(panel, panel_bytes, std::byte{});
  if (encoding.family == Family::bf16) return interleave<4>(blocks, present, row_bytes, panel);
  if (encoding.family == Family::f16) return interleave<2>(blocks, present, row_bytes, panel);
  if (encoding.family == Family::signs) return pack_signs(blocks, present, groups, rows, panel);
  for (int64_t row = 0; row < present; ++row) {
    for (int64_t group = 0; group < groups; ++group, blocks += format.block_bytes) {
      pack_integers(format, reinterpret_cast<const uint8_t*>(blocks), row,
                    reinterpret_cast<uint8_t*>(panel + group * group_bytes));
    }
  }
}

void PanelLayout::check_stored_bytes(std::string_view op, int64_t given) const {
  const int64_t expected = weights.experts * weights.n * row_bytes;
  if (given == expected) return;
  reject("{}: n={},k={}{} takes {} bytes as {}; got {}", op, weights.n, weights.k,
         weights.experts > 1 ? fmt::format(",experts={}", weights.experts) : "", expected, format.name, given);
}

PackedWeights::PackedWeights(const PackedWeights& other) : layout(other.layout), memory(layout.bytes()) {
  std::copy_n(other.panel(0, 0), layout.bytes(), panel(0, 0));
}

PackedWeights::PackedWeights(std::string_view op, const Context& context, std::span<const std::byte> data,
                             const WeightsDescription& description, std::span<std::byte> storage)
    : layout(op, description, kernel_isa(context)) {
  const int64_t n = description.n;
  layout.check_stored_bytes(op, std::ssize(data));
  if (storage.data() == nullptr) {
    memory = Buffer(layout.bytes());
  } else {
    if (std::ssize(storage) < layout.bytes())
      reject("{}: the storage must have at least {} bytes; got {}", op, layout.bytes(), storage.size());
    if (reinterpret_cast<uintptr_t>(storage.data()) % cache_line_bytes != 0)
      reject("{}: the storage must start at a multiple of {}", op, cache_line_bytes);
    memory = Buffer(storage.first(layout.bytes()));
    if (overlap(data, storage.first(layout.bytes()))) reject("{}: the storage must not overlap the data", op);
  }
  if (data.empty()) return;
  const int64_t each = divide_up(n, layout.rows);
  parallel_parts(packing_threads(context, std::ssize(data)), description.experts * each, [&](Range share) {
    for (int64_t place = share.begin; place < share.end; ++place) {
      const int64_t expert = place / each;
      const int64_t index = place % each;
      const std::byte* blocks = &data[(expert * n + index * layout.rows) * layout.row_bytes];
      if (index < layout.panels) {
        layout.pack(blocks, std::min(layout.rows, n - index * layout.rows), panel(expert, index));
      } else {
        std::copy_n(blocks, layout.loose_rows * layout.row_bytes, panel(expert, index));
      }
    }
  });
}

}  // namespace tftune
