#include "tune/run/benchmark.hpp"

#include <cmath>
#include <set>

#include "problem/user_op.hpp"
#include "tune/measure/blocks.hpp"
#include "tune/worker/worker.hpp"

namespace tftune {
namespace {

constexpr size_t benchmark_blocks = 6;
constexpr size_t sweep_blocks = 3;

/// A benchmark has no budget. On a disturbed machine it takes up to this many times as long as it would have.
constexpr double retry_factor = 3;

/// Noise may pick the second best probe, but cannot inflate the limit, because the chosen probe is timed again.
int fastest_probe(WorkerPool& workers, std::mt19937_64& random) {
  const auto round = [&] {
    return shuffled_round(workers.bandwidth_probes(), random,
                          [&](size_t probe) { return workers.probe(static_cast<int>(probe)); });
  };
  std::vector<double> times = round();
  std::ranges::transform(times, round(), times.begin(), [](double one, double other) { return std::min(one, other); });
  return static_cast<int>(std::ranges::min_element(times) - times.begin());
}

}  // namespace

Problem benchmarked_problem(const Machine& machine, const Workload& workload, const Job& job) {
  constexpr double longest_whole_call_seconds = 0.25;
  if (!workload.weighted) return job.problem;
  return timed_problem(machine, job, longest_whole_call_seconds, memory_allowance(machine, job.problem) / 2);
}

Benchmark benchmark(WorkerPool& workers, const Machine& machine, const Job& job, const Problem& timed,
                    const Choice& choice, double seconds) {
  Benchmark result{.choice = choice,
                   .timed = timed,
                   .parts = job.parts,
                   .defaults = job.tunable->op().default_config(machine, choice.problem),
                   .work = job.tunable->work(timed)};
  result.work.peak_over_fma = job.tunable->peak_over_fma(timed, choice.config);
  workers.open(job, timed, estimated_seconds(machine, *job.tunable, timed));
  workers.check(choice.config);
  try {
    if (choice.config != result.defaults) workers.check(result.defaults);
  } catch (const CandidateFailure&) {
    if (!is_user_op(timed.op)) throw;
    result.defaults = choice.config;  // A user's default may be no more than each knob's first value.
  }
  const bool is_default = choice.config == result.defaults;
  std::mt19937_64 random{std::random_device()()};
  // A user's own program may have no probes and no known work; the FMA kernel then serves for calibration alone.
  const bool has_bandwidth = workers.bandwidth_probes() > 0;
  const int probe = has_bandwidth ? fastest_probe(workers, random) : 0;

  enum Side : size_t { chosen, defaults, bandwidth, compute, sides };
  const auto measure = [&](size_t side) -> double {
    if (side == chosen) return workers.sample(choice.config, usual_sample_seconds);
    if (side == defaults) return is_default ? 0 : workers.sample(result.defaults, usual_sample_seconds);
    if (side == bandwidth) return has_bandwidth ? workers.probe(probe) : 0;
    return result.work.flops > 0 || !has_bandwidth ? workers.probe(fma_probe_index) : 0;
  };
  const BlockPlan plan{benchmark_blocks, least_blocks, workers.now() + retry_factor * seconds};
  size_t taken = 0;
  const auto [samples, conditions] = measure_blocks(workers, plan, [&](size_t /*left*/, Rounds& rounds) {
    if (taken++ > 0) workers.refresh();
    for (const double end = workers.now() + seconds / benchmark_blocks; rounds.size() < 2 || workers.now() < end;) {
      rounds.push_back(shuffled_round(sides, random, measure));
      if (is_default) rounds.back()[defaults] = rounds.back()[chosen];
    }
  });
  result.conditions = conditions;
  const std::vector<double> times = samples.times(chosen);
  result.samples = times.size();
  result.median_ns = median(times);
  result.lower_quartile_ns = quantile(times, 0.25);
  result.upper_quartile_ns = quantile(times, 0.75);
  result.default_median_ns = median(samples.times(defaults));
  result.ratio_to_default = samples.ratio(chosen, defaults);
  result.bandwidth_limit_ns = median(samples.times(bandwidth));
  const double gigaflops = on_gpu(timed) ? 0 : 1e-9 * result.work.flops / result.work.peak_over_fma;
  result.compute_limit_ns = gigaflops * median(samples.times(compute));
  const bool by_compute = result.compute_limit_ns >= result.bandwidth_limit_ns;
  const Side limit = by_compute ? compute : bandwidth;
  result.fraction_of_limit = (by_compute ? gigaflops : 1) / samples.ratio(chosen, limit).estimate;
  const Ratio to_probe = samples.ratio_of_best(chosen, limit);
  result.calibration = {by_compute ? fma_probe_index : probe, result.median_ns / to_probe.estimate,
                        std::log(to_probe.high / to_probe.estimate)};
  return result;
}

std::string why_doubtful(const Benchmark& result) {
  if (result.conditions && result.conditions->disturbed())
    return "the machine was disturbed: " + to_string(*result.conditions);
  // Load on shared caches, on memory or on a core's other thread shows in no counter.
  if (result.spread() > 0.5)
    return fmt::format("its times are unsteady, with a spread of {:.0f}%", 100 * result.spread());
  return "";
}

void add_sweep(WorkerPool& workers, const Machine& machine, const Job& job, double seconds, Benchmark& result) {
  const SearchSpace space = search_space(*job.tunable, machine, job.problem);
  const Config& chosen = result.choice.config;
  std::set<Config> others{space.defaults};
  std::ranges::copy_if(space.seeds, std::inserter(others, others.end()), space.legal);
  std::ranges::copy(neighbours(space, chosen), std::inserter(others, others.end()));
  others.erase(chosen);

  std::vector<Config> configs{chosen};
  for (const Config& config : others) {
    try {
      workers.check(config);
      configs.push_back(config);
    } catch (const CandidateFailure& failure) {
      result.failures.push_back(failure.evaluation());
    }
  }
  std::mt19937_64 random{std::random_device()()};
  const auto take_rounds = [&](size_t /*left*/, Rounds& rounds) {
    for (const double end = workers.now() + seconds / sweep_blocks; rounds.empty() || workers.now() < end;) {
      rounds.push_back(shuffled_round(
          configs.size(), random, [&](size_t side) { return workers.sample(configs[side], usual_sample_seconds); }));
    }
  };
  std::optional<MeasuredBlocks> measured;
  while (!measured) {
    try {
      measured =
          measure_blocks(workers, {sweep_blocks, sweep_blocks, workers.now() + retry_factor * seconds}, take_rounds);
    } catch (const CandidateFailure& failure) {
      if (failure.config == chosen) throw;
      result.failures.push_back(failure.evaluation());
      std::erase(configs, failure.config);
    }
  }
  if (measured->conditions && result.conditions && measured->conditions->worst() > result.conditions->worst())
    result.conditions = measured->conditions;
  const std::vector<double> chosen_times = measured->samples.times(0);
  for (size_t side = 0; side < configs.size(); ++side) {
    const std::vector<double> times = measured->samples.times(side);
    std::vector<double> ratios(times.size());
    std::ranges::transform(times, chosen_times, ratios.begin(), std::divides());
    result.sweep.push_back({configs[side], median(times), median(ratios)});
  }
  std::ranges::sort(result.sweep, {}, &Ranked::relative_time);
}

}  // namespace tftune
