// Turns panels back into GGUF's blocks. Packing only moves bits, and inverts or repeats a few. Where each bit goes is
// learnt by packing test patterns, so a format needs no code of its own for this.
#include "ops/matmul/formats.hpp"
#include "ops/matmul/packing.hpp"

namespace tftune {
namespace {

/// Some bits of one packed byte that belong to one byte of a row's blocks.
struct BitMove {
  int64_t from, row, to;
  int rotation;
  uint8_t mask, inverted;
};

/// The moves for one group of a panel.
std::vector<BitMove> bit_moves(const PanelLayout& layout) {
  const PanelLayout group({layout.weights.format, layout.rows, layout.format.encoding.group}, layout.isa);
  const uint64_t bits = 8 * group.rows * group.row_bytes;
  // Packs the blocks in which a bit is set if its number, counted from 1, has one of these binary digits.
  const auto pattern = [&](uint64_t digits) {
    std::vector<std::byte> blocks(bits / 8);
    std::vector<uint8_t> packed(group.group_bytes);
    for (uint64_t bit = 0; bit < bits; ++bit) blocks[bit / 8] |= std::byte{((bit + 1) & digits) != 0} << bit % 8;
    group.pack(blocks.data(), group.rows, reinterpret_cast<std::byte*>(packed.data()));
    return packed;
  };
  const std::vector<uint8_t> inverted = pattern(0);
  std::vector<int64_t> sources(8 * inverted.size(), -1);
  for (int64_t digit = 1; digit <= static_cast<int64_t>(bits); digit *= 2) {
    const std::vector<uint8_t> packed = pattern(digit);
    for (size_t bit = 0; bit < sources.size(); ++bit)
      sources[bit] += digit * ((packed[bit / 8] ^ inverted[bit / 8]) >> bit % 8 & 1);
  }
  std::vector<BitMove> moves;
  for (int64_t bit = 0; bit < std::ssize(sources); ++bit) {
    const int64_t source = sources[bit];
    if (source < 0) continue;
    if (bit % 8 == 0 || source % 8 == 0 || sources[bit - 1] != source - 1) {
      moves.push_back({bit / 8, source / 8 / group.row_bytes, source / 8 % group.row_bytes,
                       static_cast<int>(source % 8 - bit % 8), 0, inverted[bit / 8]});
    }
    moves.back().mask |= 1 << bit % 8;
  }
  return moves;
}

}  // namespace

void PackedWeights::unpack(std::span<std::byte> data) const {
  layout.check_stored_bytes(std::ssize(data));
  if (data.empty()) return;
  if (!layout.packed) {
    std::memmove(data.data(), panel(0, 0), data.size());
    return;
  }
  const std::vector<BitMove> moves = bit_moves(layout);
  const int64_t n = layout.weights.n;
  const int64_t row_bytes = layout.row_bytes;
  const int64_t step = stored_bytes(layout.format, layout.format.encoding.group);
  for (int64_t expert = 0; expert < layout.weights.experts; ++expert) {
    for (int64_t index = 0; index * layout.rows < n; ++index) {
      const auto* from = reinterpret_cast<const uint8_t*>(panel(expert, index));
      auto* const to = reinterpret_cast<uint8_t*>(&data[(expert * n + index * layout.rows) * row_bytes]);
      const int64_t rows = std::min(layout.rows, n - index * layout.rows);
      if (index == layout.panels) {
        std::copy_n(from, rows * row_bytes, to);
        continue;
      }
      std::fill_n(to, rows * row_bytes, 0);
      for (int64_t at = 0; at < row_bytes; at += step, from += layout.group_bytes) {
        for (const BitMove& move : moves) {
          if (move.row >= rows || at + move.to >= row_bytes) continue;
          const auto taken = static_cast<uint8_t>((from[move.from] ^ move.inverted) & move.mask);
          to[move.row * row_bytes + at + move.to] |= std::rotl(taken, move.rotation);
        }
      }
    }
  }
}

}  // namespace tftune
