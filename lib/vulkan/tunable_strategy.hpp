// The search space of the GPU's elementwise ops. Tuner only.
#pragma once

#include "tune/tunable.hpp"
#include "vulkan/strategy.hpp"

namespace tftune::vulkan {

std::vector<Knob> elementwise_space(const Walk& walk);

/// The rule of thumb, then a good point for each strategy. `shape` is the output's, before any axes merge.
std::vector<Config> elementwise_seeds(const Walk& walk, std::span<const int64_t> shape, int element_bytes);

/// `dims` with about this fraction of its elements, taken from the longest axis.
std::vector<int64_t> sliced_dims(std::vector<int64_t> dims, double fraction);

}  // namespace tftune::vulkan
