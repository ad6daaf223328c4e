// The search space of the GPU's elementwise ops. Tuner only.
#pragma once

#include "tune/tunable.hpp"
#include "vulkan/strategy.hpp"

namespace tftune::vulkan {

std::vector<Knob> elementwise_space(const Walk& walk);

/// The rule of thumb, then a good point for each strategy. `shape` is the output's, before any axes merge.
std::vector<Config> elementwise_seeds(const Walk& walk, std::span<const int64_t> shape, int element_bytes);

/// Tunable::slice for a problem with `dims`, whose longest axis is cut.
Problem sliced_problem(Problem problem, double fraction);

}  // namespace tftune::vulkan
