// A suite runs for a fixed time, so counts of samples say nothing. A function's time is its share of the samples times
// the side's time for one iteration, which the gate has measured far better than a sampled run could.
#pragma once

#include "gate/attribution/attribution.hpp"
#include "gate/attribution/perf.hpp"

namespace tftune {

constexpr double shortest_sample_period = 199e-6;  // Not a divisor of the scheduler's tick.

/// Of one side. A weight of -1 takes a run's start-up out.
using WeightedRecordings = std::vector<std::pair<double, PerfRecording>>;

struct Explanation {
  Attribution attribution;
  bool clear;  ///< It accounts for most of the regression.
};

/// One stall of the machine can look like time outside the program, so such time is clear only if sampling was
/// `repeated`.
Explanation compare_samples(const std::array<WeightedRecordings, 2>& sides, const Round& times, Perf& perf,
                            bool repeated);

}  // namespace tftune
