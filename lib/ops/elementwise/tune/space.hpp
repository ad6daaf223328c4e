// What the tunables of binary and permute share, above all their search space on a GPU.
#pragma once

#include "ops/elementwise/strategy.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::vulkan {

std::vector<Knob> elementwise_space(const Walk& walk);

/// The rule of thumb, then a good point for each strategy. `shape` is the output's, before any axes merge.
std::vector<Config> elementwise_seeds(const Walk& walk, std::span<const int64_t> shape, int element_bytes);

/// For an op with the dimension `dims` that only streams its operands.
class ElementwiseTunable : public Tunable {
 public:
  double footprint_bytes(const Machine& machine, const Problem& problem) const override;

  /// Cuts the longest axis.
  Problem slice(const Problem& whole, double fraction) const override;
};

}  // namespace tftune::vulkan
