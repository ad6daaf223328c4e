// Where a regression's time went: the functions that take longer in the candidate than in the baseline.
#pragma once

#include <string>
#include <vector>

namespace tftune {

/// A function's part of the time of one iteration, on each side.
struct GrownFunction {
  std::string name;
  double baseline_ns = 0;
  double candidate_ns = 0;
};

struct Attribution {
  std::vector<GrownFunction> functions{};  ///< A few, with the largest growth first.
  std::string note{};                      ///< What would give them, or better ones; empty if nothing is amiss.
};

}  // namespace tftune
