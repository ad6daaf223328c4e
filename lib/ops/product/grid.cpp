#include "ops/product/grid.hpp"

#include <numeric>

namespace tftune {
namespace {

/// Past this much for one thread, A is prepared again for each block of columns.
constexpr int64_t most_kept_bytes = 8 * mebi;

/// The divisor of `threads` that leaves each thread the least of A and B to read.
int64_t cheapest_row_parts(int64_t threads, double m, double n) {
  const auto cost = [&](int64_t parts) { return m / parts + n * parts / threads; };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= threads; ++parts) {
    if (threads % parts == 0 && cost(parts) < cost(best)) best = parts;
  }
  return best;
}

/// The size of equal blocks of at most about `most`, so that no last one is left with a sliver.
int64_t evened(int64_t total, int64_t most, int64_t granule) {
  return round_up(divide_up(total, divide_up(total, round_up(most, granule))), granule);
}

}  // namespace

Blocking::Blocking(const Problem& problem, const Config& config, const Granules& granules)
    : granules_(granules),
      m_(dimension(problem, "m")),
      n_(dimension(problem, "n")),
      k_(dimension(problem, "k")),
      batch_(dimension(problem, "batch")) {
  const int64_t tiles = divide_up(n_, granules.nr);
  const int64_t team = int_knob(config, "threads");
  // Whole products are the cheapest thing to share out; what they do not fill is split within each.
  const int64_t ways = batch_ >= 4 * team ? 1 : team / std::gcd(team, batch_);
  const std::string& split = text_knob(config, "split");
  if (split == "m") {
    row_parts_ = round_up(divide_up(m_, round_up(int_knob(config, "mc"), granules.mr)), ways);
  } else if (split == "mn") {
    row_parts_ = cheapest_row_parts(ways, granules.row_cost * m_, n_);
  } else {
    const int64_t grid_rows = split == "n" ? 1 : split.back() - '0';  // The others are m2, m4 and m8.
    row_parts_ = std::gcd(ways, grid_rows);
  }
  row_parts_ = std::min(row_parts_, divide_up(m_, granules.mr));
  const int64_t blocks = divide_up(tiles, std::max<int64_t>(int_knob(config, "nc") / granules.nr, 1));
  column_blocks_ = std::min(tiles, round_up(blocks, ways / std::gcd(ways, row_parts_)));
  threads = static_cast<int>(std::min(team, pieces()));

  mc = evened(piece_rows(), int_knob(config, "mc"), granules.mr);
  nc = divide_up(tiles, column_blocks_) * granules.nr;
  kc = evened(k_, int_knob(config, "kc"), granules.k);
  const int64_t whole_a = piece_rows() * divide_up(k_, granules.k) * granules.a_bytes;
  keeps_a_ = column_blocks_ > 1 && pieces() > threads && whole_a <= most_kept_bytes;
  a_scratch_bytes = round_up(keeps_a_ ? whole_a : mc * (kc / granules.k) * granules.a_bytes, cache_line_bytes);
}

/// Spreads the wider blocks among the narrower, so that each thread's run of them is as long as the others'.
Range Blocking::columns_of(int64_t block) const {
  const int64_t tiles = divide_up(n_, granules_.nr);
  const auto edge = [&](int64_t index) {
    return std::min(n_, granules_.nr * static_cast<int64_t>(static_cast<__uint128_t>(index) * tiles / column_blocks_));
  };
  return {edge(block), edge(block + 1)};
}

void Blocking::place(Block& block, int64_t row, int64_t k, bool more_pieces) const {
  const Range part = block.piece_rows;
  block.rows = {row, std::min(row + mc, part.end)};
  block.depth = {k, std::min(k + kc, k_)};
  block.first_rows = row == part.begin;
  const int64_t granules_before =
      k / granules_.k * part.size() + (row - part.begin) * divide_up(block.depth.size(), granules_.k);
  block.a_offset = keeps_a_ ? granules_before * granules_.a_bytes : 0;
  block.next_column = block.columns.begin;
  block.next_k = k;
  if (block.rows.end == part.end && block.depth.end < k_) {
    block.next_k = block.depth.end;
  } else if (block.rows.end == part.end && more_pieces) {
    block.next_column = block.columns.end % n_;
    block.next_k = 0;
  }
  block.tiles = divide_up(block.rows.size(), granules_.mr);
  block.tile_rows = block.rows.size() / block.tiles;
  block.taller_tiles = block.rows.size() % block.tiles;
}

}  // namespace tftune
