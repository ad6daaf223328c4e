// A Job is a problem with its place in a workload: how often it runs, and as part of what.
#pragma once

#include "tune/search/tunable.hpp"

namespace tftune {

struct Job {
  const Tunable* tunable = nullptr;
  Problem problem{};                       ///< Canonical.
  std::vector<int64_t> parts{};            ///< As for Tunable::open.
  double count = 1;                        ///< Calls in one pass of the workload, on average.
  std::string group{};                     ///< Groups, such as a model's batch sizes, get equal shares of the budget.
  double share = 0;                        ///< For a job of a shard: its share of the whole workload's budget.
  std::shared_ptr<const Tunable> owner{};  ///< Keeps a tunable alive that is not built in.
};

struct Workload {
  std::vector<Job> jobs;
  std::vector<std::string> notes{};  ///< What was left out or changed, and why.
  /// The counts are a real program's, so a gain over all jobs means something.
  bool weighted = false;
  std::filesystem::path gguf{};  ///< The model, if it is one for llama.cpp.
  std::string server{};          ///< A shell command that serves it.
};

/// The request on which a worker opens a trial of `timed`, which is the job's problem or a slice of it.
Json trial_request(const Job& job, const Problem& timed);

/// The worker's side of that request.
std::unique_ptr<Trial> open_requested_trial(const Context& context, const Problem& problem, const Json& request);

/// A rough time for one call from the roofline of an ordinary machine with these cores and vectors. It shares out the
/// budget and decides on slices; it is never shown as a result.
double estimated_seconds(const Machine& machine, const Tunable& tunable, const Problem& problem);

/// Memory that a trial may take on the problem's device.
double memory_allowance(const Machine& machine, const Problem& problem);

/// The job's problem, or a slice of it that fits in memory and takes about `seconds` a call at most.
/// Throws ErrorKind::out_of_memory if no slice fits.
Problem timed_problem(const Machine& machine, const Job& job, double seconds, double memory_bytes);

/// About how many times as long the entry's problem takes as what was timed for it; 1 without a slice.
double whole_over_slice(const Entry& entry);

/// Each job's share of the budget; they sum to 1. Within a group a job's share follows its time, but no job's is so
/// small that nothing could be measured. The jobs of a shard keep their proportions.
std::vector<double> budget_shares(const Machine& machine, const std::vector<Job>& jobs);

/// One of several machines of one kind, which agree on how to split a workload without talking to each other.
struct Shard {
  int64_t number = 1;  ///< From 1 to `count`.
  int64_t count = 1;
};

/// The shard's jobs, in their order; perhaps none. A job's cost is its share of the tuning budget, which it keeps.
/// The split depends only on the jobs and the hardware, and no shard costs more than the mean plus one job.
std::vector<Job> jobs_of_shard(const Machine& machine, const std::vector<Job>& jobs, Shard shard);

}  // namespace tftune
