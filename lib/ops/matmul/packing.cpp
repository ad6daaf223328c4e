#include "ops/matmul/packing.hpp"

#include <bit>

#include "base/fail.hpp"
#include "ops/matmul/formats.hpp"
#include "ops/matmul/sign_tables.hpp"
#include "ops/product/grid.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

/// Writes one row's four bytes in each line.
template <int bits>
[[gnu::always_inline]] inline void pack_codes(const uint8_t* codes, int count, uint8_t* lines) {
  constexpr int line_count = chunk_lines(bits);
  constexpr int steps = chunk_steps(bits);
  static constexpr auto places = [] {
    std::array<std::array<CodeBits, steps>, line_count> table{};
    for (int at = 0; at < line_count * steps; ++at)
      table[at / steps][at % steps] = code_bits(bits, at % steps, at / steps);
    return table;
  }();
#pragma GCC unroll 4
  for (int at = 0; at < count; at += 4 * steps) {
#pragma GCC unroll 8
    for (int line = 0; line < line_count; ++line, lines += 64) {
      uint32_t word = 0;
#pragma GCC unroll 8
      for (int step = 0; step < steps; ++step)
        word |= (read_bytes<uint32_t>(codes + at + 4 * step) & places[line][step].mask) << places[line][step].shift;
      std::memcpy(lines, &word, sizeof word);
    }
  }
}

template <size_t format>
[[gnu::flatten]] inline void pack_integers(const uint8_t* block, int64_t row, uint8_t* group) {
  constexpr Encoding encoding = all_formats[format].encoding;
  constexpr auto read = all_formats[format].read;
  BlockFields fields;
  read(block, fields);
  pack_codes<encoding.bits>(fields.codes, encoding.group, group + 4 * row);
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

/// The elements of the first or the second halves of two vectors, in turns.
template <size_t half, class Vector, size_t... at>
Vector zip_halves(Vector one, Vector other, std::index_sequence<at...> /*lanes*/) {
  return __builtin_shufflevector(one, other, ((half * sizeof...(at) + at) / 2 + at % 2 * sizeof...(at))...);
}

/// Transposes a square of `Element`s whose rows are 16 bytes. `row` gives the address of each, and they are written
/// `stride` bytes apart.
template <class Element, class Row>
[[gnu::flatten]] inline void transpose_square(const Row& row, std::byte* to, int64_t stride) {
  using Vector [[gnu::vector_size(16)]] = Element;
  constexpr int side = 16 / sizeof(Element);
  constexpr int passes = std::countr_zero(unsigned{side});
  Vector rows[passes + 1][side];
#pragma GCC unroll 16
  for (int at = 0; at < side; ++at) std::memcpy(&rows[0][at], row(at), 16);
#pragma GCC unroll 4
  for (int pass = 0; pass < passes; ++pass) {
#pragma GCC unroll 8
    for (int at = 0; at < side / 2; ++at) {
      rows[pass + 1][2 * at] =
          zip_halves<0>(rows[pass][at], rows[pass][at + side / 2], std::make_index_sequence<side>());
      rows[pass + 1][2 * at + 1] =
          zip_halves<1>(rows[pass][at], rows[pass][at + side / 2], std::make_index_sequence<side>());
    }
  }
#pragma GCC unroll 16
  for (int at = 0; at < side; ++at) std::memcpy(to + at * stride, &rows[passes][at], 16);
}

/// Each row in turn has one `Piece` of its bytes.
template <class Piece>
void interleave(const std::byte* rows, int64_t present, int64_t row_bytes, std::byte* panel) {
  constexpr int64_t piece = sizeof(Piece);
  int64_t at = 0;
  for (; present == line_rows && at + 16 <= row_bytes; at += 16) {
    for (int64_t first = 0; first < line_rows; first += 16 / piece) {
      transpose_square<Piece>([&](int64_t row) { return rows + (first + row) * row_bytes + at; },
                              panel + at * line_rows + first * piece, piece * line_rows);
    }
  }
  for (; at < row_bytes; at += piece) {
    for (int64_t row = 0; row < present; ++row)
      std::memcpy(panel + at * line_rows + row * piece, rows + row * row_bytes + at, std::min(piece, row_bytes - at));
  }
}

void pack_signs(const std::byte* blocks, int64_t present, int64_t groups, int64_t rows, std::byte* panel) {
  static constexpr std::array<std::byte, 16> absent{};
  for (int64_t group = 0; group < groups; ++group, blocks += q1_block_bytes, panel += q1_block_bytes * rows) {
    for (int64_t row = 0; row < present; ++row) std::memcpy(panel + 2 * row, blocks + row * groups * q1_block_bytes, 2);
    for (int64_t first = 0; first < rows; first += 16) {
      const auto signs = [&](int64_t position) {
        const int64_t row = row_at(position, rows) + first / 4;
        return row < present ? blocks + row * groups * q1_block_bytes + 2 : absent.data();
      };
      transpose_square<uint8_t>(signs, panel + 2 * rows + first, rows);
    }
  }
}

/// Compiled for each format, since a model loads only as fast as this runs.
template <size_t format>
void pack_panel(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel) {
  constexpr Encoding encoding = all_formats[format].encoding;
  const int64_t groups = layout.weights.k / encoding.group;
  if constexpr (encoding.family == Family::bf16) {
    interleave<uint32_t>(blocks, present, layout.row_bytes, panel);
  } else if constexpr (encoding.family == Family::f16) {
    interleave<uint16_t>(blocks, present, layout.row_bytes, panel);
  } else if constexpr (encoding.family == Family::signs) {
    pack_signs(blocks, present, groups, layout.rows, panel);
  } else {
    for (int64_t row = 0; row < present; ++row) {
      for (int64_t group = 0; group < groups; ++group, blocks += all_formats[format].block_bytes) {
        pack_integers<format>(reinterpret_cast<const uint8_t*>(blocks), row,
                              reinterpret_cast<uint8_t*>(panel + group * encoding.group_bytes()));
      }
    }
  }
}

}  // namespace

PanelLayout::PanelLayout(const WeightsDescription& description, Isa kernel_isa)
    : format(require_format(description.format)), weights(description), isa(kernel_isa) {
  weights.format = format.name;
  const auto& [name, n, k, experts] = weights;
  if (n < 0) reject("matmul: n must be at least 0; got {}", n);
  if (experts < 1 || experts > INT32_MAX) reject("matmul: experts must be from 1 to {}; got {}", INT32_MAX, experts);
  require_whole_blocks("matmul", format, "k", k);
  checked_elements(std::array{k, std::max<int64_t>(n, 1), experts}, "matmul: the weights");
  checked_elements(std::array{n, experts}, "matmul: the weights' rows");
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
  static constexpr auto packers = []<size_t... index>(std::index_sequence<index...>) {
    return std::array{pack_panel<index>...};
  }
  (std::make_index_sequence<all_formats.size()>());
  if (present < rows || weights.k % format.encoding.group != 0) std::fill_n(panel, panel_bytes, std::byte{});
  packers[&format - all_formats.data()](*this, blocks, present, panel);
}

void PanelLayout::check_stored_bytes(int64_t given) const {
  const int64_t expected = weights.experts * weights.n * row_bytes;
  if (given == expected) return;
  reject("matmul: n={},k={}{} takes {} bytes as {}; got {}", weights.n, weights.k,
         weights.experts > 1 ? fmt::format(",experts={}", weights.experts) : "", expected, format.name, given);
}

PackedWeights::PackedWeights(const PackedWeights& other) : layout(other.layout), memory(layout.bytes()) {
  std::copy_n(other.panel(0, 0), layout.bytes(), panel(0, 0));
}

PackedWeights::PackedWeights(const Context& context, std::span<const std::byte> data,
                             const WeightsDescription& description, std::span<std::byte> storage)
    : layout(description, kernel_isa(context)) {
  const int64_t n = description.n;
  layout.check_stored_bytes(std::ssize(data));
  if (storage.data() == nullptr) {
    memory = Buffer(layout.bytes());
  } else {
    if (std::ssize(storage) < layout.bytes())
      reject("matmul: the storage must have at least {} bytes; got {}", layout.bytes(), storage.size());
    if (reinterpret_cast<uintptr_t>(storage.data()) % cache_line_bytes != 0)
      reject("matmul: the storage must start at a multiple of {}", cache_line_bytes);
    memory = Buffer(storage.first(layout.bytes()));
    if (overlap(data, storage.first(layout.bytes()))) reject("matmul: the storage must not overlap the data");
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
