// Robust summaries of timings. Ratios are handled as logarithms, so that twice and half are equally far from one.
#pragma once

#include <span>
#include <vector>

#include "profile/profile.hpp"

namespace tftune {

/// Interpolates between neighbours. `values` is not empty.
double quantile(std::vector<double> values, double fraction);
inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

/// The value that Student's t exceeds with probability `tail`.
double student_t(double tail, size_t degrees_of_freedom);

/// The chance that the truth lies above an interval, or below it, at the usual level of 95%.
constexpr double usual_tail = 0.025;

/// Times of several sides, taken in rounds. A block is the rounds of one process and one allocation.
class PairedSamples {
 public:
  void start_block() { blocks_.emplace_back(); }

  /// One time for each side.
  void add_round(std::vector<double> times) { blocks_.back().push_back(std::move(times)); }

  void append(const PairedSamples& more) { blocks_.insert(blocks_.end(), more.blocks_.begin(), more.blocks_.end()); }

  /// Blocks with at least one round.
  size_t blocks() const;

  std::vector<double> times(size_t side) const;

  /// One side's time over the other's. Rounds within a block share their page and core placement, so each block
  /// counts once, by its median, and the interval is Student's over the blocks. It needs at least two of them.
  Ratio ratio(size_t side, size_t reference, double tail = usual_tail) const;

  /// As ratio(), from each side's best time in each block, as the gate takes it.
  Ratio ratio_of_best(size_t side, size_t reference) const;

 private:
  std::vector<std::vector<std::vector<double>>> blocks_;
};

}  // namespace tftune
