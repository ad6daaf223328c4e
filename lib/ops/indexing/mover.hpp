// Runs a Nest under a config: cuts it into pieces for a team of threads, and hands their runs to a kernel.
#pragma once

#include "base/team.hpp"
#include "ops/indexing/nest.hpp"

namespace tftune {

/// Immutable and safe to share between threads.
class WindowMover {
 public:
  WindowMover(Nest nest, const Windows& windows, Isa isa, const Config& config);

  /// Each is its operand's lowest address. Of the table and the slices, the one that is read is not written.
  struct Operands {
    const std::byte* table;
    const std::byte* indices;
    const std::byte* slices;
  };
  void run(const Team& team, const Operands& operands) const;
  int64_t scratch_bytes() const { return Team::scratch_bytes(threads_, threads_ * list_bytes()); }

  /// What it holds on the heap.
  int64_t heap_bytes() const;

 private:
  int64_t list_bytes() const { return round_up(chunk_ * int64_t{sizeof(Run)}, Team::alignment); }
  void cut_freely(int64_t block_bytes);
  void cut_in_order(bool by_columns);
  void move_elements(const Operands& operands, Range points) const;
  void run_piece(const Operands& operands, int64_t piece, RunOwner owner, Run* runs) const;

  Nest nest_;
  IndexingKernels kernels_;
  int threads_;
  int64_t tile_;   ///< Columns, which are positions along the runs, that one pass over a list of runs moves.
  int64_t chunk_;  ///< Points whose runs are listed at a time.
  int64_t streams_ = 1;
  int64_t piece_points_;
  int64_t piece_columns_;
  int64_t point_pieces_ = 0;
  int64_t pieces_ = 0;
  bool by_owner_ = false;     ///< There is one piece, of which each thread takes the runs that it owns.
  bool by_elements_ = false;  ///< Runs are not listed.
  int64_t runs_ahead_ = 0;
  int64_t bytes_ahead_ = 0;
};

}  // namespace tftune
