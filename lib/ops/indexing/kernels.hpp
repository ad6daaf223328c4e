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
  /// The prefetch distance, in runs and in bytes. If both are 0, nothing is prefetched.
  int64_t runs_ahead;
  int64_t bytes_ahead;
  /// Runs that move side by side, a line of each in turn. More than one needs contiguous runs of `width` elements, of
  /// which any two are either the same in the table or apart.
  int64_t streams;
};

/// Single elements along one axis, each placed by one signed index. A list of their runs would cost more than they do.
struct ElementLine {
  int64_t count;
  std::byte* table;
  std::byte* slices;
  const std::byte* indices;
  int64_t table_step;  ///< Bytes from one element to the next, in each operand.
  int64_t slices_step;
  int64_t indices_step;
  bool wide_indices;  ///< 64 bits, not 32.
  int64_t stride;     ///< Bytes of the table for each unit of an index.
  int64_t last;       ///< The highest index within the table.
  bool clamp;
  int64_t ahead;  ///< Elements to prefetch ahead; 0 for none.
};

/// Both kernels process their runs or elements in the order given.
struct IndexingKernels {
  void (*runs)(const RunList& list);
  void (*elements)(const ElementLine& line);
};

/// Without a combiner they copy from the table to the slices. `streaming` lets a copy's stores bypass the caches.
template <Isa isa>
IndexingKernels indexing_kernels(DType dtype, std::optional<Combiner> combiner, bool streaming);

}  // namespace tftune
