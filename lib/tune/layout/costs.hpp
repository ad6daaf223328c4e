// The cheapest way through a chain of layers, given what each layout and each conversion costs.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace tftune {

/// The layouts of two neighbouring layers. The network's input and its output are each "".
using LayoutPair = std::pair<std::string, std::string>;

/// In nanoseconds.
struct ChainCosts {
  std::vector<std::map<std::string, double>> layers;  ///< By layout; each has at least one.
  /// Before each layer, and after the last. A pair that is not listed needs no conversion.
  std::vector<std::map<LayoutPair, double>> conversions;

  /// The layouts on either side of the boundary before layer number `boundary`.
  static LayoutPair pair_at(const std::vector<std::string>& layouts, size_t boundary);

  double total(const std::vector<std::string>& layouts) const;

  /// A layout for each layer, with the least total.
  std::vector<std::string> cheapest() const;

 private:
  double conversion(size_t boundary, const LayoutPair& pair) const;
};

}  // namespace tftune
