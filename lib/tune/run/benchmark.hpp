// Times the config that the library would run, beside the default and the hardware's limit, all in the same rounds.
#pragma once

#include "profile/profile.hpp"
#include "tune/search/search.hpp"
#include "tune/worker/worker_pool.hpp"
#include "tune/workload/job.hpp"

namespace tftune {

struct Ranked {
  Config config;
  double median_ns;
  double relative_time;  ///< To the chosen config, from paired rounds.
};

/// Raised when a probe's kernel, its data or the order of an op's probes changes. Results that were saved with another
/// revision cannot be a gate's baseline.
constexpr int calibration_revision = 1;

/// The fixed kernel that was timed in the same rounds: the one that bounds the problem's speed.
struct Calibration {
  int probe = 0;           ///< As for WorkerPool::probe.
  double ns = 0;           ///< The benchmark's median time divided by its paired ratio to this kernel.
  double uncertainty = 0;  ///< Half the width of that ratio's 95% interval, as a logarithm.
};

struct Benchmark {
  Choice choice;
  Problem timed;  ///< The choice's problem, or the slice of it that was timed.
  std::vector<int64_t> parts;
  Config defaults;
  Work work;
  double median_ns = 0;
  double lower_quartile_ns = 0;
  double upper_quartile_ns = 0;
  double default_median_ns = 0;
  Ratio ratio_to_default{};
  double bandwidth_limit_ns = 0;  ///< Moving the problem's bytes and no more.
  double compute_limit_ns = 0;    ///< Its flops at the FMA peak; 0 if that does not apply.
  double fraction_of_limit = 0;   ///< The larger of the two limits divided by the measured time.
  size_t samples = 0;
  Calibration calibration{};
  std::vector<Ranked> sweep{};  ///< Fastest first.
  std::vector<Evaluation> failures{};
  std::vector<std::string> advice{};
  std::optional<Conditions> conditions{};  ///< Of the benchmark or its sweep, whichever were worse.

  double spread() const { return (upper_quartile_ns - lower_quartile_ns) / median_ns; }
};

/// Why the figures should not be taken as fact; empty if nothing speaks against them.
std::string why_doubtful(const Benchmark& result);

/// The job's problem, or a slice where a model's or a recording's is slow or large. A --shape is never sliced.
Problem benchmarked_problem(const Machine& machine, const Workload& workload, const Job& job);

/// Takes about `seconds`, or longer where calls are slow. Throws CandidateFailure if the chosen config or the default
/// is wrong.
Benchmark benchmark(WorkerPool& workers, const Machine& machine, const Job& job, const Problem& timed,
                    const Choice& choice, double seconds);

/// Ranks the chosen config, the default, the seeds and every config one knob away, in shared rounds. It follows
/// benchmark(), whose problem the workers still have open.
void add_sweep(WorkerPool& workers, const Machine& machine, const Job& job, double seconds, Benchmark& result);

}  // namespace tftune
