// Turns rows of integer weights in place into a panel in an `unpacked` encoding. One function serves every format.
#pragma once

#include "ops/matmul/packing.hpp"

// clang-format off
#include "chunk.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// What the tiles want of a panel.
struct PanelForm {
  Encoding encoding;
  int zero;     ///< A byte is value + zero.
  bool halves;  ///< Sub-scales are pairs of 16-bit integers, and not floats.
};

/// One chunk of `vector_rows` rows. `to` is their place in the first line.
HWY_INLINE void put_codes(const ChunkFields* rows, const Encoding& source, const PanelForm& form, std::byte* to) {
  const U8s levels = in_every_part(source.levels.data()) + static_cast<uint8_t>(form.zero);
  const U8s raise = U8s{} + static_cast<uint8_t>(form.zero - source.zero);
  const bool has_levels = source.has_levels();
  const int group = form.encoding.group, gap = form.encoding.group_bytes() - form.encoding.scales_at();
#pragma GCC unroll 1
  for (int at = 0; at < chunk_weights; at += 16) {
    U32s lines[4];
    rows_to_lines(rows->codes + at, sizeof(ChunkFields), lines);
    TFTUNE_UNROLL
    for (int step = 0; step < 4; ++step) {
      const auto codes = as<U8s>(lines[step]);
      put_vector(has_levels ? pick_bytes(levels, codes) : codes + raise, to + 64 * step);
    }
    to += 4 * 64 + (((at + 16) & (group - 1)) == 0 ? gap : 0);
  }
}

/// Word j of each row's array goes to `to + j * stride`.
HWY_INLINE void put_words(const void* words, int count, std::byte* to, int64_t stride) {
#pragma GCC unroll 1
  for (int first = 0; first < count; first += 4) {
    U32s lines[4];
    rows_to_lines(static_cast<const uint32_t*>(words) + first, sizeof(ChunkFields), lines);
    TFTUNE_UNROLL
    for (int at = 0; at < 4; ++at) {
      if (first + at < count) put_vector(lines[at], to + (first + at) * stride);
    }
  }
}

HWY_INLINE void put_scales(const ChunkFields* rows, const PanelForm& form, std::byte* to) {
  const Encoding& encoding = form.encoding;
  const int groups = chunk_weights >> std::countr_zero<uint32_t>(encoding.group);
  put_words(rows->scales, groups, to + encoding.scales_at(), encoding.group_bytes());
  if (encoding.minima)
    put_words(rows->minimum_scales, groups, to + encoding.minimum_scales_at(), encoding.group_bytes());
  if (!encoding.sub_scales) return;
  // A word has the numbers of two runs of 16, or twice that of a run of 32.
  const bool short_runs = encoding.run == 16;
  U32s pairs[8];
  put_words(rows->sub_scales, 8, reinterpret_cast<std::byte*>(pairs), sizeof(U32s));
  std::byte* place = to + encoding.sub_scales_at(0);
#pragma GCC unroll 1
  for (int at = 0; at < 16; at += short_runs ? 1 : 2, place += 64) {
    const U32s high = at % 2 == 0 ? pairs[at / 2] << 16 : pairs[at / 2] & 0xFFFF0000;
    put_vector(form.halves ? high | high >> 16 : as<U32s>(__builtin_convertvector(as<I32s>(high) >> 16, F32s)), place);
  }
  if (!encoding.minima) return;
  put_words(rows->minima, 8, reinterpret_cast<std::byte*>(pairs), sizeof(U32s));
#pragma GCC unroll 1
  for (int at = 0; at < 8; at += short_runs ? 1 : 2, place += 64)
    put_vector(short_runs ? pairs[at] : (pairs[at] & 0xFFFF) | pairs[at + 1] << 16, place);
}

[[gnu::noinline]] void fill_integer_panel(const Strip& w, ChunkReader reader, PanelForm form, std::byte* panel) {
  const Format& format = w.layout->format;
  const int64_t chunk_bytes = stored_bytes(format, chunk_weights);
  const int64_t panel_bytes = chunk_weights / form.encoding.group * form.encoding.group_bytes();
  ChunkFields fields[line_rows];
  std::fill(fields + w.rows, fields + line_rows, ChunkFields{});
  const std::byte* blocks = w.first;
  for (int64_t left = w.depth; left > 0; left -= chunk_weights, blocks += chunk_bytes, panel += panel_bytes) {
    read_chunks(format, reader, blocks, w.row_bytes, w.rows, left, fields);
    for (int row = 0; row < line_rows; row += vector_rows) {
      w.fetch_ahead(blocks, {row, row + vector_rows}, chunk_bytes);
      put_codes(fields + row, format.encoding, form, panel + 4 * row);
      put_scales(fields + row, form, panel + 4 * row);
    }
  }
}

template <size_t format, PanelForm form>
void fill_integers(const Strip& w, std::byte* panel) {
  fill_integer_panel(w, read_chunk_fields<format>, form, panel);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
