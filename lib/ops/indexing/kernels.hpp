// Copies or combines a list of runs between a table and its slices, for each ISA.
#pragma once

#include <cstddef>
#include <cstdint>

#include "machine/isa.hpp"
#include "tftune/indexing.hpp"

namespace tftune {

/// Where a run starts, in bytes from each operand's base, and its elements.
struct Run {
  int64_t table;
  int64_t slices;
  int64_t length;
};

constexpr int64_t max_run_streams = 16;

struct RunList {
  const Run* runs;
  int64_t count;
  std::byte* table;
  std::byte* slices;
  int64_t table_step;  ///< Bytes between the elements of a run.
  int64_t slices_step;
  /// Each run is moved from its element `first`, for `width` elements or its length if that is less.
  int64_t first;
  int64_t width;
  /// While an element moves, that which lies this many runs and bytes on is prefetched. Both 0: none is.
  int64_t runs_ahead;
  int64_t bytes_ahead;
  /// Runs that move side by side, a line of each in turn. More than one needs contiguous runs of `width` elements, of
  /// which any two are either the same in the table or apart.
  int64_t streams;
};

/// Takes the runs in order.
using RunKernel = void (*)(const RunList& list);

/// Without a combiner it copies from the table to the slices. `streaming` lets a copy's stores bypass the caches.
template <Isa isa>
RunKernel run_kernel(DType dtype, std::optional<Combiner> combiner, bool streaming);

}  // namespace tftune
