// The CPU's inner loops, for each ISA. They move units: elements, or short runs of them that stay together.
#pragma once

#include <cstddef>

#include "base/memory.hpp"
#include "machine/isa.hpp"

namespace tftune {

/// One of a tile's loops. Steps are in bytes.
struct TileLoop {
  int64_t count;
  int64_t in_step;
  int64_t out_step;
};

/// The output's columns are adjacent, so columns.out_step is the size of a unit.
struct PermuteTile {
  const std::byte* in;
  std::byte* out;
  TileLoop columns;
  TileLoop rows;
  TileLoop planes;
};

/// Prefetches the next block's input, in the order of its addresses, at the pace at which this block is moved. A tile
/// reads more rows at once than a hardware prefetcher follows.
class Lookahead {
 public:
  /// Prefetches nothing.
  Lookahead() = default;
  /// The block has a run of `run_bytes` at each offset from `origin`. Addresses are integers, since those of a block
  /// at the tensor's edge may lie past it. Each byte passes through `passes` kernels, 1 or 2.
  Lookahead(uintptr_t origin, std::span<const int64_t> offsets, int64_t run_bytes, int passes)
      : origin_(origin), offsets_(offsets), run_bytes_(run_bytes), price_(passes * cache_line_bytes), credit_(0) {}

  __attribute__((always_inline)) void moved(int64_t bytes) {
    for (credit_ += bytes; credit_ > 0; credit_ -= price_, line_ += cache_line_bytes) {
      if (line_ >= end_) [[unlikely]] {
        if (offsets_.empty()) {
          credit_ = spent;
          return;
        }
        end_ = origin_ + offsets_.front() + run_bytes_;
        line_ = (origin_ + offsets_.front()) & -cache_line_bytes;
        offsets_ = offsets_.subspan(1);
      }
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(line_), 0, 2);
    }
  }

 private:
  static constexpr int64_t spent = INT64_MIN / 2;

  uintptr_t origin_ = 0;
  std::span<const int64_t> offsets_;
  int64_t run_bytes_ = 0;
  int64_t price_ = 0;
  int64_t credit_ = spent;
  uintptr_t line_ = 0;
  uintptr_t end_ = 0;
};

using PermuteKernel = void (*)(const PermuteTile& tile, Lookahead& ahead);

struct PermuteKernels {
  /// The fastest that can move this tile, and any other with the same steps and counts.
  PermuteKernel (*pick)(const PermuteTile& tile);
  /// For tiles whose columns are adjacent in the input too. `stream` writes whole cache lines past the caches.
  PermuteKernel copy;
  PermuteKernel stream;
  /// Orders this thread's streaming stores before its later ones.
  void (*fence)();
};

template <Isa isa>
const PermuteKernels& permute_kernels();

}  // namespace tftune
