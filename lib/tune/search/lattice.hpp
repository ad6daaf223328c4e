// A search space as a grid of points: which config a point is, which points are near it, and how a model sees it.
#pragma once

#include "base/shuffled_points.hpp"
#include "tftune/tune.hpp"
#include "tune/search/surrogate.hpp"
#include "tune/search/tunable.hpp"

namespace tftune {

struct SearchSpace {
  Config defaults;
  std::vector<Knob> knobs;
  std::vector<Config> seeds;  ///< Complete configs, tried first.
  std::function<bool(const Config&)> legal;
  /// The histories of the same kernel at other shapes or on other devices, the nearest first.
  std::vector<std::vector<Evaluation>> neighbours{};
};

/// A knob's value as a number, if it is one. Fractions are held as text, and still have an order.
std::optional<double> number_in(const Config::mapped_type& value);

class Lattice {
 public:
  /// The grid has the knobs' values and those of the `known` configs, which are complete. The space must outlive it.
  Lattice(const SearchSpace& space, const std::vector<Config>& known);

  std::vector<size_t> sizes() const;
  GridPoint point(const Config& config) const;

  /// For a config of another space. A number that the grid lacks becomes the closest one; other values have no point.
  std::optional<GridPoint> nearest_point(const Config& config) const;

  /// Valid until the next call of this or of legal().
  const Config& config(const GridPoint& point);
  bool legal(const GridPoint& point) { return space_.legal(config(point)); }

  Features features(const GridPoint& point) const;

  /// How much worse than the average a point's score is expected to be, before anything is measured.
  float handicap(const GridPoint& point) const;

  /// Each feature's prior weight in the distance between two points.
  const std::vector<float>& weights() const { return weights_; }

  /// Points that differ in one knob: all of them, or for a knob of many values those at doubling distances.
  std::vector<GridPoint> steps_from(const GridPoint& centre) const;

  /// A point that differs in a few random knobs. Where a constraint ties knobs together, only such a move is legal.
  GridPoint jump_from(GridPoint centre, std::mt19937_64& random) const;

 private:
  /// A knob with at least two values.
  struct Side {
    std::string name;
    std::vector<Config::mapped_type> values;  ///< Numbers ascend.
    std::vector<Features> features{};         ///< For each value.
    std::vector<float> positions{};           ///< For each value, if the knob has an order or two values.
    std::vector<float> octaves{};             ///< For each value, if the knob is a size.
    std::vector<float> handicaps{};           ///< For each value, if the knob has an order.
  };

  void add_side(const std::string& name, std::vector<Config::mapped_type> values);

  const SearchSpace& space_;
  std::vector<Side> sides_;
  std::vector<float> weights_;
  float volume_octaves_ = 0;  ///< The range of the product of all sizes; 0 if it is not used as a feature.
  Config config_;
};

}  // namespace tftune
