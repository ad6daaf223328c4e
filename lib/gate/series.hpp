// Collects one benchmark's blocks, and gives intervals that stay valid under repeated looks (alpha spending).
#pragma once

#include <optional>
#include <vector>

#include "profile/profile.hpp"

namespace tftune {

class Series {
 public:
  /// `low_tail` and `high_tail` are the probabilities that the true ratio lies below, or above, the interval at any of
  /// the looks together.
  Series(double low_tail, double high_tail) : low_tail_(low_tail), high_tail_(high_tail) {}

  /// Takes a block's ratio as a logarithm. Gives an interval if a look is due: at 4, 6, 8, 11, 16, 23... blocks.
  std::optional<Ratio> add(double log_ratio);

  /// The look that ends the series, with all the error probability not yet spent. It needs two blocks.
  std::optional<Ratio> last_look() const;

  /// About how many blocks in all would give an interval that reaches no further than this from its estimate, as a
  /// logarithm. It needs two blocks.
  double blocks_for(double reach) const;

  size_t blocks() const { return logs_.size(); }

 private:
  struct Estimate {
    double mean;
    double error;
    int64_t degrees;
  };

  Estimate estimate() const;
  Ratio interval(double share) const;

  double low_tail_;
  double high_tail_;
  std::vector<double> logs_;
  int looks_ = 0;
};

}  // namespace tftune
