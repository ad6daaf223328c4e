// Where a regression's time went: the functions that take longer in the candidate than in the baseline.
#pragma once

#include <functional>

#include "gate/round.hpp"
#include "tune/worker/worker_pool.hpp"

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

struct SampledBenchmark {
  /// Runs it on one side, behind the launcher, for about `seconds`, or with 0 as briefly as it can.
  /// Returns how the run failed, or nothing. It may throw Error or Stopped.
  std::function<std::string(GateSide side, const std::vector<std::string>& launcher, double seconds)> run;
  double fixed_seconds = 0;  ///< About what a run takes, if it does fixed work and ignores `seconds`.
  bool part_of_run = false;  ///< A run does other work too, which cannot be told apart from the benchmark's.
  double deadline = 0;       ///< On the steady clock.
  WorkerOptions workers;     ///< Of this build, for running the tools.
};

/// Samples both sides with perf. `times` are those of one iteration. Whatever goes wrong becomes the note: this throws
/// only Stopped, if the user interrupts.
Attribution where_time_went(const SampledBenchmark& benchmark, const Round& times);

}  // namespace tftune
