// Visits the points of a grid in a seeded random order, without listing them.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

namespace tftune {

/// For each knob, the index of its value. A string, because that is hashable and seldom allocates.
using GridPoint = std::u16string;

constexpr size_t most_knob_values = 65535;

/// After this many points in a row that break the constraint, a grid counts as having no further legal point.
constexpr int64_t most_illegal_points = int64_t{1} << 22;

class ShuffledPoints {
 public:
  /// `sizes` are the numbers of values, each from 1 to most_knob_values.
  ShuffledPoints(std::vector<size_t> sizes, uint64_t seed);

  /// Each point once, and then nothing. A grid too large to get through is drawn from at random, without end.
  std::optional<GridPoint> next();

 private:
  std::vector<size_t> sizes_;
  std::mt19937_64 random_;
  uint64_t key_ = random_();
  uint64_t points_ = 1;  ///< 0 for a grid so large that it is sampled at random.
  uint64_t counter_ = 0;
};

}  // namespace tftune
