#include "tune/layout/costs.hpp"

#include <cmath>

namespace tftune {

LayoutPair ChainCosts::pair_at(const std::vector<std::string>& layouts, size_t boundary) {
  return {boundary > 0 ? layouts[boundary - 1] : "", boundary < layouts.size() ? layouts[boundary] : ""};
}

double ChainCosts::conversion(size_t boundary, const LayoutPair& pair) const {
  const auto found = conversions[boundary].find(pair);
  return found == conversions[boundary].end() ? 0 : found->second;
}

double ChainCosts::total(const std::vector<std::string>& layouts) const {
  double sum = 0;
  for (size_t index = 0; index <= layers.size(); ++index) {
    sum += conversion(index, pair_at(layouts, index)) + (index < layers.size() ? layers[index].at(layouts[index]) : 0);
  }
  return sum;
}

std::vector<std::string> ChainCosts::cheapest() const {
  struct Way {
    double cost = INFINITY;
    std::string previous;
  };
  // The best way to each layout of the input, of each layer and of the output.
  std::vector<std::map<std::string, Way>> ways(layers.size() + 2);
  ways.front()[""].cost = 0;
  const std::map<std::string, double> output{{"", 0}};
  for (size_t index = 0; index <= layers.size(); ++index) {
    for (const auto& [layout, own] : index < layers.size() ? layers[index] : output) {
      Way& best = ways[index + 1][layout];
      for (const auto& [previous, way] : ways[index]) {
        const double cost = way.cost + conversion(index, {previous, layout}) + own;
        if (cost < best.cost) best = {cost, previous};
      }
    }
  }
  std::vector<std::string> layouts(layers.size() + 1);
  for (size_t index = layers.size(); index > 0; --index) layouts[index - 1] = ways[index + 1][layouts[index]].previous;
  layouts.pop_back();
  return layouts;
}

}  // namespace tftune
