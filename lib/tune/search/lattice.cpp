#include "tune/search/lattice.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>
#include <set>

namespace tftune {
namespace {

// Prior weights of the features, each for a difference that spans the feature's whole range.
constexpr float order_weight = 0.33F;
constexpr float change_weight = 0.04F;
constexpr float choice_weight = 0.12F;  ///< For a change in a knob with two values, or with no order.
constexpr float alignment_weight = 0.05F;
constexpr float volume_weight = 0.5F;

// Prior penalties for values near the ends of a knob's range (people centre it on what they believe is good) and for
// values that are not powers of two. A few measurements outweigh either.
constexpr float end_handicap = 0.25F;
constexpr float misalignment_handicap = 0.3F;

/// A knob of up to this many values has all the others as neighbours.
constexpr size_t most_values_in_reach = 16;

/// Scaled to span 0 to 1; empty if all are the same.
std::vector<float> unit_range(std::vector<float> values) {
  const auto [low, high] = std::ranges::minmax(values);
  if (low == high) return {};
  for (float& value : values) value = (value - low) / (high - low);
  return values;
}

/// log2 of each value over the smallest; empty unless all are numbers above zero.
std::vector<float> octaves_of(const std::vector<Config::mapped_type>& values) {
  const double least = number_in(values.front()).value_or(0);
  std::vector<float> octaves(least > 0 ? values.size() : 0);
  for (size_t index = 0; index < octaves.size(); ++index)
    octaves[index] = std::log2(number_in(values[index]).value_or(0)) - std::log2(least);
  return !octaves.empty() && octaves.back() > 0 ? octaves : std::vector<float>();
}

/// Sizes matter by their ratios, so a value's position averages its place in the list and its place on a log scale.
std::vector<float> positions_of(std::vector<float> indices, const std::vector<float>& octaves) {
  indices = unit_range(indices);
  for (size_t index = 0; index < octaves.size(); ++index) indices[index] += octaves[index] / octaves.back();
  return unit_range(indices);
}

/// Hardware favours powers of two, so 64 may be more like 128 than like 80. This is the logarithm of each value's odd
/// part; empty if that is the same for all.
std::vector<float> misalignments_of(const std::vector<Config::mapped_type>& values) {
  std::vector<float> logarithms;
  for (const auto& value : values) {
    const auto* whole = std::get_if<int64_t>(&value);
    if (whole == nullptr || *whole < 0) return {};
    logarithms.push_back(*whole == 0 ? 0 : std::log2(*whole >> std::countr_zero<uint64_t>(*whole)));
  }
  return unit_range(logarithms);
}

std::vector<float> handicaps_of(const std::vector<float>& positions, const std::vector<float>& misalignments) {
  std::vector<float> handicaps(positions.size());
  for (size_t index = 0; index < positions.size(); ++index) {
    const float from_middle = 2 * positions[index] - 1;
    handicaps[index] = end_handicap * from_middle * from_middle +
                       (misalignments.empty() ? 0 : misalignment_handicap * misalignments[index]);
  }
  const float mean = std::reduce(handicaps.begin(), handicaps.end()) / static_cast<float>(handicaps.size());
  for (float& handicap : handicaps) handicap -= mean;
  return handicaps;
}

}  // namespace

std::optional<double> number_in(const Config::mapped_type& value) {
  if (const auto* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
  const auto& text = std::get<std::string>(value);
  double number = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (status != std::errc() || end != text.data() + text.size() || !std::isfinite(number)) return std::nullopt;
  return number;
}

Lattice::Lattice(const SearchSpace& space, const std::vector<Config>& known) : space_(space), config_(space.defaults) {
  for (const auto& [name, value] : space.defaults) {
    std::set<Config::mapped_type> values{value};
    const auto knob = std::ranges::find(space.knobs, name, &Knob::name);
    if (knob != space.knobs.end()) values.insert(knob->values.begin(), knob->values.end());
    for (const Config& config : known) values.insert(config.at(name));
    if (values.size() > 1) add_side(name, {values.begin(), values.end()});
  }
  const auto sized = [](const Side& side) { return !side.octaves.empty(); };
  if (std::ranges::count_if(sides_, sized) < 2) return;
  for (const Side& side : sides_) volume_octaves_ += sized(side) ? side.octaves.back() : 0;
  weights_.push_back(volume_weight);
}

void Lattice::add_side(const std::string& name, std::vector<Config::mapped_type> values) {
  std::ranges::stable_sort(values, {}, number_in);
  Side side{name, values, std::vector<Features>(values.size())};
  const auto add_feature = [&](const std::vector<float>& by_value, float weight) {
    for (size_t index = 0; index < by_value.size(); ++index) side.features[index].push_back(by_value[index]);
    if (!by_value.empty()) weights_.push_back(weight);
  };
  // The model caps a feature's difference at 1, so the index as a feature says only whether the knob changed.
  std::vector<float> indices(values.size());
  for (size_t index = 0; index < values.size(); ++index) indices[index] = static_cast<float>(index);
  const bool ordered = values.size() > 2 && number_in(values[1]);
  add_feature(indices, ordered ? change_weight : choice_weight);
  if (values.size() == 2) side.positions = indices;
  if (ordered) {
    side.octaves = octaves_of(values);
    side.positions = positions_of(indices, side.octaves);
    const std::vector<float> misalignments = misalignments_of(values);
    add_feature(side.positions, order_weight);
    add_feature(misalignments, alignment_weight);
    side.handicaps = handicaps_of(side.positions, misalignments);
  }
  sides_.push_back(std::move(side));
}

std::vector<size_t> Lattice::sizes() const {
  std::vector<size_t> sizes(sides_.size());
  std::ranges::transform(sides_, sizes.begin(), [](const Side& side) { return side.values.size(); });
  return sizes;
}

GridPoint Lattice::point(const Config& config) const {
  GridPoint point;
  for (const Side& side : sides_)
    point.push_back(std::ranges::find(side.values, config.at(side.name)) - side.values.begin());
  return point;
}

std::optional<GridPoint> Lattice::nearest_point(const Config& config) const {
  GridPoint point;
  for (const Side& side : sides_) {
    auto found = std::ranges::find(side.values, config.at(side.name));
    if (found == side.values.end()) {
      const auto number = number_in(config.at(side.name));
      if (!number || !number_in(side.values.back())) return std::nullopt;
      found = std::ranges::min_element(
          side.values, {}, [&](const auto& value) { return std::abs(number_in(value).value_or(HUGE_VAL) - *number); });
    }
    point.push_back(found - side.values.begin());
  }
  return point;
}

const Config& Lattice::config(const GridPoint& point) {
  for (size_t knob = 0; knob < sides_.size(); ++knob) config_[sides_[knob].name] = sides_[knob].values[point[knob]];
  return config_;
}

Features Lattice::features(const GridPoint& point) const {
  Features all;
  all.reserve(weights_.size());
  float octaves = 0;
  for (size_t knob = 0; knob < sides_.size(); ++knob) {
    const Features& own = sides_[knob].features[point[knob]];
    all.insert(all.end(), own.begin(), own.end());
    if (!sides_[knob].octaves.empty()) octaves += sides_[knob].octaves[point[knob]];
  }
  // The product of the sizes is a feature too: it sets the resources that a tile or a workgroup needs.
  if (volume_octaves_ > 0) all.push_back(octaves / volume_octaves_);
  return all;
}

float Lattice::handicap(const GridPoint& point) const {
  float sum = 0;
  for (size_t knob = 0; knob < sides_.size(); ++knob) {
    if (!sides_[knob].handicaps.empty()) sum += sides_[knob].handicaps[point[knob]];
  }
  return sum;
}

std::vector<GridPoint> Lattice::steps_from(const GridPoint& centre) const {
  std::vector<GridPoint> points;
  for (size_t knob = 0; knob < sides_.size(); ++knob) {
    const int64_t size = std::ssize(sides_[knob].values);
    for (int64_t step = 1; step<size; step += sides_[knob].values.size()> most_values_in_reach ? step : 1) {
      for (const int64_t index : {centre[knob] - step, centre[knob] + step}) {
        if (index >= 0 && index < size) points.emplace_back(centre)[knob] = index;
      }
    }
  }
  return points;
}

GridPoint Lattice::jump_from(GridPoint centre, std::mt19937_64& random) const {
  for (uint64_t changes = 2 + random() % 2; changes > 0 && !sides_.empty(); --changes) {
    const size_t knob = random() % sides_.size();
    centre[knob] = random() % sides_[knob].values.size();
  }
  return centre;
}

}  // namespace tftune
