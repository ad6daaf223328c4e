// Chooses which jobs to tune when the budget cannot reach them all, as with a recording of requests of every length.
// Each of the others then gets the config of a representative on its line, if that is found to reach it.
#pragma once

#include <cmath>

#include "tune/workload/line.hpp"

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

  /// The job to tune next. While any job has no entry near it on its line, that is the one that is near most of
  /// those. Then it is the one that brings an entry nearest to the most time at stake.
  std::optional<size_t> next() const;

  /// How much a job may lose for want of an entry of its own, given the two representatives nearest to it. Those two
  /// are the same while only one is near.
  using Stake = std::function<double(size_t job, size_t nearest, size_t next_nearest)>;

  const Line& line_of(size_t job) const { return lines_[job]; }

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

  /// Jobs close together on one line, for which the heaviest stands.
  struct Cluster {
    size_t job;
    double at, least, most;  ///< The octaves of that job, and the bounds of all.
    double weight = 0;
    std::vector<Near> serves{};  ///< The clusters all of whose jobs are within the cut-off of this one.
    Near nearest{}, next_nearest{};
    double stake = 1;
    bool tried = false;
  };

  void gather(const std::vector<Job>& jobs, const std::vector<double>& shares);

  std::vector<Line> lines_;
  std::vector<Cluster> clusters_;
  std::map<size_t, size_t> cluster_of_;  ///< For the jobs that stand for one.
  double slot_seconds_ = shortest_slot_seconds;
};

}  // namespace tftune
