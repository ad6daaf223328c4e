// Short comparisons of a built-in op's winner with the default, away from where it won: on more of its problem, at
// other sizes, and later in the run.
#pragma once

#include "tune/worker/worker_pool.hpp"
#include "tune/workload/line.hpp"

namespace tftune {

/// For one job, whose search timed the problem or a slice of it with calls of up to `call_seconds`.
class Probes {
 public:
  Probes(WorkerPool& workers, const Machine& machine, const Job& job, double call_seconds)
      : workers_(workers), machine_(machine), job_(job), call_seconds_(call_seconds) {}

  /// What the search times.
  Problem timed() const { return part_of(job_, call_seconds_); }

  /// Blocks that share a slice evenly among the threads may suit the whole far less. If the winner does not hold on
  /// more of the problem, the entry gets the default, with the conditions if those kept the probe from a result.
  void probe_whole(Entry& entry);

  /// Steps outwards along the line, both ways, for as long as the entry's config beats the default, or until
  /// `deadline`.
  Reach reach(const Entry& entry, const Line& line, double deadline);

  /// A virtual machine's CPUs move between cores, which can turn a gain into a loss for seconds on end. If the winner
  /// is now the slower, this is the entry to store in its place.
  std::optional<Entry> probe_again(const Entry& entry);

 private:
  Problem part_of(const Job& job, double call_seconds) const;
  Entry with_default(Entry entry) const;

  /// The entry's time over the default's on another problem; nothing unless that is a gain which may be relied on.
  std::optional<double> gain_at(const Entry& entry, const Problem& problem);

  /// The config's time over the default's, on `timed`, which is the job's problem or a slice of it. The interval is
  /// over rounds on one allocation. It is a tie if the config fails there, and nothing if the machine is too disturbed.
  std::optional<Ratio> compare(const Job& job, const Problem& timed, const Config& config);

  WorkerPool& workers_;
  const Machine& machine_;
  const Job& job_;
  double call_seconds_;
  std::optional<Conditions> disturbance_;  ///< Those of the latest round that did not count.
  std::mt19937_64 random_{std::random_device()()};
};

}  // namespace tftune
