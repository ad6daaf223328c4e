// Cases and the check for permute, which the suites for the CPU and for the GPU share.
#pragma once

#include "support/elementwise.hpp"
#include "tftune/permute.hpp"

namespace tftune::test {

/// Any rank and any order. A strided input has its axes in any order and either direction, sometimes with gaps.
PermuteDescription random_permute(std::mt19937& random, int element_bytes, bool strided);

/// Checks every element that `run` writes against the reference, and that it writes nothing else.
void check_permute(const PermuteDescription& description, std::array<int, 3> shifts,
                   const std::function<void(Arena&)>& run);

}  // namespace tftune::test
