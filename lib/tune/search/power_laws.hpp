// Models a cost as a sum of a few terms, each a product of powers of the knobs. That is the form of a kernel's time:
// arithmetic, traffic and overheads add up, and each grows with some sizes and shrinks with others. The model is too
// coarse to be used alone, but unlike the Gaussian process it extrapolates along a valley that runs across knobs.
#pragma once

#include <array>
#include <random>

#include "tune/search/surrogate.hpp"

namespace tftune {

class PowerLaws {
 public:
  struct Sample {
    Features coordinates;  ///< Each from -1 to 1, and roughly the logarithm of a knob.
    float log_ratio;       ///< The logarithm of the cost over the lowest cost.
    float weight;
  };

  PowerLaws(size_t coordinates, std::mt19937_64& random);

  /// Goes on from the last fit. Takes time linear in the number of samples.
  void fit(const std::vector<Sample>& samples);

  /// The log ratio.
  float predict(const Features& coordinates) const;

 private:
  static constexpr size_t terms = 5;
  using Terms = std::array<float, terms>;

  /// The terms' exponents for each coordinate, and then the logarithms of their factors.
  using Parameters = std::vector<Terms>;

  /// Few samples leave the terms open, so there are several fits, each drawn towards its own random start.
  struct Fit {
    Parameters start, current;
  };

  static Terms evaluate(const Parameters& parameters, const Features& coordinates);
  static Parameters gradient(const Fit& fit, const std::vector<Sample>& samples);

  std::vector<Fit> fits_;
  bool fitted_ = false;
};

}  // namespace tftune
