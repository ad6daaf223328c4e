// Tunes a list of jobs within a budget and stores what it finds.
#pragma once

#include "profile/profile.hpp"
#include "tune/search/search.hpp"
#include "tune/worker/worker_pool.hpp"
#include "tune/workload/job.hpp"

namespace tftune {

enum class Status {
  tuned,
  kept_default,
  tie,        ///< The profile's config stays, though it is not clearly faster than the default.
  served,     ///< It was not tuned itself, and a representative stands for it.
  disturbed,  ///< The machine was too busy for a result, so nothing is stored.
  unreached,
  failed
};

struct Outcome {
  Job job;
  Status status = Status::unreached;
  Entry entry{};  ///< Whole in the first three states. The next two have a representative's ratio, and conditions.
  bool resumed = false;    ///< An earlier run had finished it.
  History history{};       ///< Costs are nanoseconds a call, of the slice if there is one.
  std::string error{};     ///< Why the job failed, or what disturbed it.
  bool bad_input = false;  ///< The cause is the user's program, not the machine.
  /// The default's time for the whole problem: measured, scaled up from a slice, or for a job without a result
  /// estimated.
  double whole_default_ns = 0;
  Spent spent{};
  bool exhaustive = false;  ///< Every legal config has been tried.

  bool has_entry() const { return status <= Status::tie; }

  /// Tuned over default time. It is 1 for a tie, and where the default failed.
  double counted_ratio() const {
    return entry.evidence.ratio.is_gain() && entry.evidence.baseline.empty() ? entry.evidence.ratio.estimate : 1;
  }
};

struct Progress {
  size_t finished_jobs;
  size_t planned_jobs;
  const Job& job;
  size_t tried;
  double seconds_left;
};

struct TuneOptions {
  double budget_seconds = 60;
  std::filesystem::path profile{};
  WorkerOptions workers{};
  std::function<void(const Progress&)> on_progress{};
  /// Confirming a winner takes three tenths of its problem's time, up to this.
  double longest_confirm_seconds = 4;
  /// When the budget began, on the steady clock.
  double started = steady_seconds();
  size_t jobs = 0;     ///< How many of a spec's builds run side by side. With 0, the first build tells.
  bool fresh = false;  ///< Discards the evaluations of earlier runs.
};

struct TuneResult {
  std::vector<Outcome> outcomes;  ///< In the order of the jobs.
  bool interrupted = false;
  double seconds = 0;
  size_t jobs = 1;  ///< How many builds could run side by side.
};

/// Refuses an unwritable or unreadable profile before it measures anything. Of more jobs than the budget can reach, it
/// may tune only Representatives. After an interrupt the finished jobs are stored, and the journal stays for the next
/// run.
TuneResult tune(const Machine& machine, const Workload& workload, const TuneOptions& options);

/// Default time over tuned time for a set of jobs, each as often as it runs. One that is served counts as its
/// representative does, and one without a result as unchanged.
double overall_speedup(std::span<const Outcome> outcomes);

}  // namespace tftune
