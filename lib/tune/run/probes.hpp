// Short comparisons of a built-in op's winner with the default, away from where it won: on more of its problem, at
// other sizes, and later in the run.
#pragma once

#include "tune/worker/worker_pool.hpp"
#include "tune/workload/line.hpp"

namespace tftune {

/// A probe's few rounds need not show the whole gain, only that there is one.
inline bool is_sure_gain(const Ratio& ratio) { return ratio.high < 1 && ratio.estimate < 1 - tie_band / 2; }

class Probes {
 public:
  Probes(WorkerPool& workers, const Machine& machine, std::mt19937_64& random)
      : workers_(workers), machine_(machine), random_(random) {}

  /// The config's time over the default's, on `timed`, which is the job's problem or a slice of it. The interval is
  /// over rounds on one allocation. It is a tie if the config fails there, and nothing if the machine is too disturbed.
  std::optional<Ratio> compare(const Job& job, const Problem& timed, const Config& config);

  /// Steps outwards along the line, both ways, for as long as the entry's config beats the default, or until
  /// `deadline`. Problems whose calls take over `call_seconds` are timed on slices.
  Reach reach(const Job& job, const Entry& entry, const Line& line, double call_seconds, double deadline);

  std::optional<Conditions> disturbance;  ///< Those of the latest round that did not count.

 private:
  bool helps(Job job, const Entry& entry, const Problem& problem, double call_seconds);

  WorkerPool& workers_;
  const Machine& machine_;
  std::mt19937_64& random_;
};

}  // namespace tftune
