// Chooses which jobs to tune when the budget cannot reach them all, as with a recording of requests of every length.
// The others are then served by the nearest entry.
#pragma once

#include <cmath>

#include "tune/workload/job.hpp"

namespace tftune {

/// The least time for one problem. In less, the search would not finish its first race.
constexpr double shortest_slot_seconds = 0.5;

class Representatives {
 public:
  /// Whether the workload is a real program's, and has more problems than the budget can reach.
  static bool needed(const Workload& workload, double budget_seconds);

  /// `shares` are as from budget_shares.
  Representatives(const std::vector<Job>& jobs, const std::vector<double>& shares, double budget_seconds);

  /// The time for each representative.
  double slot_seconds() const { return slot_seconds_; }

  /// The job to tune next. While any job has no entry near enough to serve it, that is the one that would serve most of
  /// those. Then it is the one that brings an entry nearest to the most time at stake.
  std::optional<size_t> next() const;

  /// How much a job may lose with the config of the representative `nearest`, given that of the next nearest. Those two
  /// are the same while only one is near.
  using Stake = std::function<double(size_t job, size_t nearest, size_t next_nearest)>;

  /// This job has an entry now. Without `stake`, all jobs have the same.
  void add(size_t job, const Stake& stake = {});

  /// Tuning this job gave no entry, so next() must look elsewhere.
  void pass_over(size_t job);

  /// The first `count` jobs that next() would give if each got an entry, and their neighbours agreed.
  std::vector<size_t> planned(size_t count) const;

 private:
  struct Near {
    double distance = HUGE_VAL;
    size_t index = 0;
  };

  /// Jobs of nearly the same shape, for which the heaviest stands.
  struct Cluster {
    size_t job;
    std::vector<double> at, least, most;  ///< The octaves of that job, and the bounds of all.
    double weight = 0;
    std::vector<Near> serves{};  ///< The clusters all of whose jobs an entry for this one would serve.
    Near nearest{}, next_nearest{};
    double stake = 1;
    bool tried = false;
  };

  void gather(const std::vector<Job>& jobs, const std::vector<double>& shares);

  std::vector<Cluster> clusters_;
  std::map<size_t, size_t> cluster_of_;  ///< For the jobs that stand for one.
  double slot_seconds_ = shortest_slot_seconds;
};

}  // namespace tftune
