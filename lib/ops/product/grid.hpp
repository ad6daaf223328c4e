// The blocking loops of a matrix product, and how a team of threads shares them. All products run on this, on every
// ISA: they supply only what happens inside a block.
#pragma once

#include <algorithm>

#include "base/team.hpp"
#include "problem/op.hpp"
#include "tftune/context.hpp"

namespace tftune {

class Blocking {
 public:
  struct Granules {
    int64_t mr, nr, k;
    int64_t a_bytes;  ///< Of one row of prepared A for one granule of k.
    double row_cost;  ///< What one more row of A costs a thread, as a multiple of one more column of B.
  };

  /// Clips the config's mc, nc, kc and threads to the problem.
  Blocking(const Problem& problem, const Config& config, const Granules& granules);

  struct Block {
    int64_t product;
    int64_t piece;  ///< What a thread takes at a time: some rows of some columns, along all of k.
    Range piece_rows;
    Range rows, columns, depth;
    bool first_rows;  ///< The thread is reading this part of B for the first time.
    /// Where this block's prepared A lies in the thread's scratch, and whether an earlier block left it there.
    int64_t a_offset;
    bool a_ready;
    /// Where in B the thread most likely goes on. After its last block, that block again: the rest is another thread's.
    int64_t next_column, next_k;
    /// The rows are cut into this many register tiles; the first `taller_tiles` have one row more than `tile_rows`.
    int64_t tiles, tile_rows, taller_tiles;

    template <class Body>
    void for_each_tile(const Body& body) const {
      Range tile{rows.begin, rows.begin};
      for (int64_t index = 0; index < tiles; ++index) {
        tile = {tile.end, tile.end + tile_rows + (index < taller_tiles ? 1 : 0)};
        body(tile);
      }
    }
  };

  /// Calls body(block) for each block of the pieces that this thread takes, in the order of k. The team shares
  /// pieces_of_product() for each product. There may be any number of products, and each has rows_of(product) rows, at
  /// most m.
  template <class Rows, class Body>
  void take(Team::Member& member, const Rows& rows_of, const Body& body) const {
    int64_t kept_rows = -1;
    for (Block block{}; (block.piece = member.next()) >= 0;) {
      // Pieces are numbered by product, row part and block of columns, so a thread's own run of them shares its rows.
      const int64_t rows_id = block.piece / column_blocks_;
      block.product = rows_id / row_parts_;
      block.piece_rows = even_part(rows_of(block.product), row_parts_, rows_id % row_parts_);
      block.columns = columns_of(block.piece % column_blocks_);
      block.a_ready = keeps_a_ && kept_rows == rows_id;
      kept_rows = rows_id;
      for (int64_t k = 0; k < k_; k += kc) {
        for (int64_t row = block.piece_rows.begin; row < block.piece_rows.end; row += mc) {
          place(block, row, k, member.continues());
          body(block);
        }
      }
    }
  }

  int64_t pieces_of_product() const { return row_parts_ * column_blocks_; }
  int64_t pieces() const { return batch_ * pieces_of_product(); }

  /// Whole pages and one more, so that no thread's prefetcher takes lines that its neighbour is writing.
  static int64_t thread_bytes(int64_t needed) { return round_up(needed, 4 * kibi) + 4 * kibi; }

  /// The most rows that a thread works on at a time.
  int64_t piece_rows() const { return divide_up(m_, row_parts_); }

  int64_t mc, nc, kc;
  int threads;
  int64_t a_scratch_bytes;

 private:
  Range columns_of(int64_t block) const;
  void place(Block& block, int64_t row, int64_t k, bool more_pieces) const;

  Granules granules_;
  int64_t m_, n_, k_, batch_;
  int64_t row_parts_;
  int64_t column_blocks_;
  /// A thread prepares its rows of A along all of k once, and not again for each block of columns.
  bool keeps_a_;
};

/// One thread or all. A model's tensors are packed one after another, and libgomp ends the threads that a smaller team
/// leaves out.
inline int packing_threads(const Context& context, int64_t bytes) { return bytes < 256 * kibi ? 1 : context.threads(); }

}  // namespace tftune
