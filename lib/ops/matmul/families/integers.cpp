#include "ops/matmul/formats.hpp"
#include "ops/matmul/packing.hpp"

namespace tftune {
namespace {

/// Writes one row's four bytes in each line.
template <int bits>
[[gnu::always_inline]] inline void pack_codes(const uint8_t* codes, int count, uint8_t* lines) {
  constexpr int line_count = bundle_lines(bits);
  constexpr int steps = bundle_steps(bits);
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

/// Packs the group that starts at weight `first` of a chunk.
template <Encoding encoding>
[[gnu::always_inline]] inline void pack_group(const ChunkFields& fields, int first, int64_t row, uint8_t* group) {
  pack_codes<encoding.bits>(fields.codes + first, encoding.group, group + 4 * row);
  constexpr int scale_bytes = encoding.exponent ? 1 : 2;
  std::memcpy(group + encoding.scales_at() + scale_bytes * row, &fields.stored_scales[first / 32], scale_bytes);
  if (!encoding.sub_scales) return;
  const int runs = encoding.group / encoding.run;
  for (int run = 0; run < runs; ++run)
    group[encoding.sub_scales_at(run) + row] = fields.sub_scales[run * encoding.run / 16];
  if (!encoding.minima) return;
  std::memcpy(group + encoding.minimum_scales_at() + 2 * row, fields.stored_minimum_scales, 2);
  for (int run = 0; run < runs; ++run)
    group[encoding.minima_at(run / 2) + 2 * row + run % 2] = fields.minima[run * encoding.run / 16];
}

/// Compiled for each encoding, since a model loads only as fast as this runs.
template <Encoding encoding>
[[gnu::noinline]] void pack_panel(const PanelLayout& layout, const std::byte* blocks, int64_t present,
                                  std::byte* panel) {
  const Format& format = layout.format;
  const ChunkReader reader = with_isa(layout.isa, [&]<Isa isa>() { return chunk_reader<isa>(format); });
  for (int64_t left = layout.weights.k; left > 0; left -= chunk_weights) {
    ChunkFields fields[line_rows];
    read_chunks(format, reader, blocks + stored_bytes(format, layout.weights.k - left), layout.row_bytes, present, left,
                fields);
    for (int first = 0; first < std::min<int64_t>(left, chunk_weights); first += encoding.group) {
      for (int64_t row = 0; row < present; ++row)
        pack_group<encoding>(fields[row], first, row, reinterpret_cast<uint8_t*>(panel));
      panel += encoding.group_bytes();
    }
  }
}

}  // namespace

void read_chunks(const Format& format, ChunkReader reader, const std::byte* blocks, int64_t stride, int64_t count,
                 int64_t weights, ChunkFields* fields) {
  if (weights >= chunk_weights) return reader(blocks, stride, count, fields);
  constexpr int64_t padded_bytes = 2 * chunk_weights;
  std::byte padded[line_rows][padded_bytes];
  const int64_t present = stored_bytes(format, weights), whole = stored_bytes(format, chunk_weights);
  for (int64_t row = 0; row < count; ++row)
    std::fill_n(std::copy_n(blocks + row * stride, present, padded[row]), whole - present, std::byte{});
  reader(padded[0], padded_bytes, count, fields);
}

ChunkFields chunk_fields(const Format& format, const std::byte* blocks, int64_t weights) {
  ChunkFields fields{};
  read_chunks(format, chunk_reader<Isa::portable>(format), blocks, 0, 1, weights, &fields);
  return fields;
}

void dequantize_integers(const Format& format, const std::byte* blocks, std::span<float> weights) {
  const Encoding& encoding = format.encoding;
  for (int64_t first = 0; first < std::ssize(weights); first += chunk_weights) {
    const int64_t count = std::min<int64_t>(std::ssize(weights) - first, chunk_weights);
    const ChunkFields fields = chunk_fields(format, blocks + stored_bytes(format, first), count);
    for (int start = 0; start < count; start += 16) {
      const int block = start / encoding.activation_block(), run = start / 16;
      const float step = fields.scales[block] * (encoding.sub_scales ? fields.sub_scales[run] : 1.0F);
      const float minimum =
          encoding.minima ? fields.minimum_scales[block] * (encoding.sub_scales ? fields.minima[run] : 1.0F) : 0;
      for (int at = start; at < start + 16; ++at) {
        const uint8_t code = fields.codes[at];
        const int value = encoding.has_levels() ? encoding.levels[code] : static_cast<int8_t>(code) - encoding.zero;
        weights[first + at] = step * static_cast<float>(value) - minimum;
      }
    }
  }
}

void pack_integers(const PanelLayout& layout, const std::byte* blocks, int64_t present, std::byte* panel) {
  with_format<integer_family, void>(layout.format, [&]<size_t index>() {
    if constexpr (all_formats[index].packs) pack_panel<all_formats[index].encoding>(layout, blocks, present, panel);
  });
}

const MatmulKernels& integer_kernels_for(const Format& format, Isa isa, Tier tier) {
  return with_isa(isa, []<Isa chosen>() { return integer_kernels<chosen>; })(format, tier);
}

}  // namespace tftune
