// Splits a permute on the CPU at three levels. A block has long runs in both the input and the output, fits L2, and is
// what a thread takes. A slab is the part of it that is staged in L1. A tile is what one call of a kernel moves.
#pragma once

#include "base/team.hpp"
#include "ops/permute/kernels.hpp"
#include "problem/walk.hpp"

namespace tftune {

enum class PermuteStores {
  direct,     ///< Tiles go straight to the output.
  staged,     ///< They are collected in L1, and copied out in the order of their addresses.
  streaming,  ///< As staged, and past the caches.
};

struct PermuteKnobs {
  int64_t block_bytes;
  int64_t run_bytes;  ///< Of the output, in one block.
  PermuteStores stores;
  bool prefetch;
  int threads;
};

class PermuteSchedule {
 public:
  /// The walk's output is dense and not empty.
  PermuteSchedule(const Walk& walk, int element_bytes, const PermuteKnobs& knobs, const PermuteKernels& kernels);

  /// Each points at its tensor's lowest address.
  void run(const Team& team, const std::byte* in, std::byte* out) const;
  int64_t scratch_bytes() const { return Team::scratch_bytes(threads_, threads_ * stage_bytes_); }

  /// What this object has allocated.
  int64_t heap_bytes() const;

 private:
  /// Axes of extent 1 follow the real ones, so that every tile has three.
  static constexpr size_t most_axes = max_tensor_rank + 3;
  using Sizes = std::array<int64_t, most_axes>;

  /// Offsets are in bytes: into the output, the input and the slab's stage.
  struct Box {
    PerOperand offsets;
    Sizes sizes;
  };
  struct Cut {
    size_t axis;
    int64_t size;
  };
  /// How a slab is moved from one operand to another.
  struct Pass {
    int from = 0;
    int to = 0;
    std::array<size_t, 3> tile_axes{};
    std::vector<Cut> cuts{};
  };

  std::vector<Cut> cuts_between(const Sizes& whole, const Sizes& part) const;
  template <class Visit>
  void for_each_part(const Box& whole, std::span<const Cut> cuts, const Visit& visit) const;

  Pass make_pass(int from, int to, const Sizes& slab, size_t columns, size_t rows) const;
  void plan_lookahead(std::span<const size_t> input_order);
  Box block_at(int64_t index) const;
  void run_pass(const Pass& pass, const Box& slab, const std::array<std::byte*, 3>& operands, Lookahead& ahead) const;
  void run_block(int64_t index, bool prefetch_next, const std::array<std::byte*, 3>& operands) const;

  const PermuteKernels& kernels_;
  bool streaming_;
  int64_t origin_;
  int64_t unit_bytes_;
  std::vector<Axis> axes_;  ///< The output's fastest first, with strides as for Box::offsets.
  Sizes block_{};
  int64_t blocks_ = 1;
  int threads_;
  std::vector<Cut> slabs_;
  std::vector<Pass> passes_;
  int64_t stage_bytes_ = 0;
  std::vector<int64_t> run_offsets_;  ///< Of a block's runs in the input; empty without prefetching.
  int64_t run_bytes_ = 0;
};

}  // namespace tftune
