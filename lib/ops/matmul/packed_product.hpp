// Runs the register tiles over each block of a product, for every format, storage and ISA.
#pragma once

#include "ops/matmul/kernels.hpp"
#include "ops/matmul/packing.hpp"
#include "ops/product/grid.hpp"
#include "runtime/recording.hpp"

namespace tftune {

/// What a mixture's call is tuned as: that many experts, with that many rows each.
struct ExpertLoad {
  int64_t experts;
  int64_t rows;
};

/// The expected load, if each token picks its experts at random.
ExpertLoad expert_load(int64_t tokens, int64_t experts, int64_t experts_used);

/// A checked description, with the strides filled in.
struct ProductShape : MatmulDescription {
  /// Throws if the description is invalid.
  ProductShape(const MatmulDescription& description, Isa isa);

  /// The problem that stands for it in a profile.
  Problem problem() const;

  bool grouped() const { return experts_used > 0; }
  int64_t y_rows() const { return grouped() ? m * experts_used : m; }
  int64_t x_rows() const { return x_per_route ? y_rows() : m; }

  PanelLayout layout;
};

/// Immutable.
class PackedProduct {
 public:
  /// The choice is legal for the shape's problem. A knob that it lacks is off. Of a mixture, it runs only the experts
  /// whose number of rows is among `expert_rows`.
  PackedProduct(ProductShape shape, Choice choice, Range expert_rows = {0, INT64_MAX});

  /// Checks the arguments.
  void run(const PackedWeights& w, const MatmulArrays& arrays, const LentThread& thread = own_threads) const;

  int64_t scratch_bytes() const;
  const Choice& choice() const { return choice_; }

 private:
  /// Consecutive places in the order of the routes, which all go to one expert. A plain product is one segment.
  struct Segment {
    int64_t expert, first, rows;
  };
  class Call;
  class Worker;

  void check(const PackedWeights& w, const MatmulArrays& arrays) const;
  Blocking make_blocking() const;

  ProductShape shape_;
  Choice choice_;
  Range expert_rows_;
  CallCounter calls_ = expert_rows_.begin == 0 ? CallCounter(choice_.problem) : CallCounter();
  MatmulMicrokernel microkernel_;
  const MatmulKernels& kernels_;
  bool dots_;                          ///< The weights lie in place, and no panels are made of them.
  int64_t tile_rows_, strip_columns_;  ///< At most.
  const ActivationForm& form_;
  const Encoding& encoding_;  ///< Of the panels that the tiles are given.
  bool unpacks_;
  int64_t prefetch_bytes_;
  int64_t k_parts_;
  int64_t part_depth_;    ///< In weights, padding included.
  int64_t segment_rows_;  ///< The most rows of one of the blocking's products.
  Blocking blocking_;
  /// If a tile's sums must wait for a later block or for another thread, a piece keeps them all, in this many floats.
  int64_t piece_floats_;
  int64_t filled_panel_bytes_;  ///< For weights in place.

  /// Offsets in the scratch. Those from `unpacked` on count from the start of a thread's own part.
  struct {
    int64_t order, counts, segments, arrivals, parts, threads;
    int64_t unpacked, loose, sums, spare_sums, thread_bytes;  // `loose` has the panels that a call makes itself.
  } at_{};
};

}  // namespace tftune
