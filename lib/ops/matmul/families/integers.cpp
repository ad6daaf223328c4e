#include "ops/matmul/formats.hpp"
#include "ops/matmul/packing.hpp"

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
[[gnu::flatten]] inline void pack_block(const uint8_t* block, int64_t row, uint8_t* group) {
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

/// Compiled for each format, since a model loads only as fast as this runs.
template <size_t format>
[[gnu::noinline]] void pack_panel(const PanelLayout& layout, const std::byte* blocks, int64_t present,
                                  std::byte* panel) {
  constexpr Encoding encoding = all_formats[format].encoding;
  const int64_t groups = layout.weights.k / encoding.group;
  for (int64_t row = 0; row < present; ++row) {
    for (int64_t group = 0; group < groups; ++group, blocks += all_formats[format].block_bytes) {
      pack_block<format>(reinterpret_cast<const uint8_t*>(blocks), row,
                         reinterpret_cast<uint8_t*>(panel + group * encoding.group_bytes()));
    }
  }
}

}  // namespace

void decode_integer_block(const Format& format, const uint8_t* block, float* weights) {
  const Encoding& encoding = format.encoding;
  BlockFields fields;
  format.read(block, fields);
  const float scale = encoding.exponent ? std::ldexp(1.0F, fields.scale - 128) : half_to_float(fields.scale);
  const float minimum_scale = encoding.minima ? half_to_float(fields.minimum_scale) : 0;
  for (int run = 0; run < encoding.group / encoding.run; ++run) {
    const float step = encoding.sub_scales ? scale * fields.sub_scales[run] : scale;
    const float minimum = encoding.minima ? minimum_scale * fields.minima[run] : 0;
    for (int at = run * encoding.run; at < (run + 1) * encoding.run; ++at) {
      const uint8_t code = fields.codes[at];
      const int value = encoding.has_levels() ? encoding.levels[code] : static_cast<int8_t>(code) - encoding.zero;
      weights[at] = step * static_cast<float>(value) - minimum;
    }
  }
}

void pack_integers(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel) {
  with_format<integer_family, void>(layout.format,
                                    [&]<size_t index>() { pack_panel<index>(layout, blocks, present, panel); });
}

const MatmulKernels& integer_kernels_for(const Format& format, Isa isa, Tier tier) {
  return with_isa(isa, []<Isa chosen>() { return integer_kernels<chosen>; })(format, tier);
}

}  // namespace tftune
