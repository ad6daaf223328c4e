#include "tune/run/benchmark.hpp"

#include <cmath>
#include <set>

#include "problem/user_op.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/worker/worker.hpp"

namespace tftune {
namespace {

constexpr int benchmark_blocks = 6;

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
  // A user's own program has no probes and no known work; the FMA kernel then serves for calibration alone.
  const bool has_bandwidth = workers.bandwidth_probes() > 0;
  const int probe = has_bandwidth ? fastest_probe(workers, random) : 0;

  enum Side : size_t { chosen, defaults, bandwidth, compute, sides };
  const auto measure = [&](size_t side) -> double {
    if (side == chosen) return workers.sample(choice.config, usual_sample_seconds);
    if (side == defaults) return is_default ? 0 : workers.sample(result.defaults, usual_sample_seconds);
    if (side == bandwidth) return has_bandwidth ? workers.probe(probe) : 0;
    return result.work.flops > 0 || !has_bandwidth ? workers.probe(fma_probe_index) : 0;
  };
  PairedSamples samples;
  for (int block = 0; block < benchmark_blocks; ++block) {
    if (block > 0) workers.refresh();
    samples.start_block();
    const double end = workers.now() + seconds / benchmark_blocks;
    for (int round = 0; round < 2 || workers.now() < end; ++round) {
      std::vector<double> times = shuffled_round(sides, random, measure);
      if (is_default) times[defaults] = times[chosen];
      samples.add_round(std::move(times));
    }
  }
  const std::vector<double> times = samples.times(chosen);
  result.samples = times.size();
  result.median_ns = median(times);
  result.lower_quartile_ns = quantile(times, 0.25);
  result.upper_quartile_ns = quantile(times, 0.75);
  result.default_median_ns = median(samples.times(defaults));
  result.ratio_to_default = samples.ratio(chosen, defaults);
  result.bandwidth_limit_ns = median(samples.times(bandwidth));
  const double gigaflops = 1e-9 * result.work.flops / result.work.peak_over_fma;
  result.compute_limit_ns = gigaflops * median(samples.times(compute));
  const bool by_compute = result.compute_limit_ns >= result.bandwidth_limit_ns;
  const Side limit = by_compute ? compute : bandwidth;
  result.fraction_of_limit = (by_compute ? gigaflops : 1) / samples.ratio(chosen, limit).estimate;
  const Ratio to_probe = samples.ratio_of_best(chosen, limit);
  result.calibration = {by_compute ? fma_probe_index : probe, result.median_ns / to_probe.estimate,
                        std::log(to_probe.high / to_probe.estimate)};
  return result;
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
  std::vector<std::vector<double>> rounds;
  for (const double end = workers.now() + seconds; rounds.size() < 3 || workers.now() < end;) {
    try {
      rounds.push_back(shuffled_round(
          configs.size(), random, [&](size_t side) { return workers.sample(configs[side], usual_sample_seconds); }));
    } catch (const CandidateFailure& failure) {
      if (failure.config == chosen) throw;
      result.failures.push_back(failure.evaluation());
      std::erase(configs, failure.config);
      rounds.clear();
    }
  }
  for (size_t side = 0; side < configs.size(); ++side) {
    std::vector<double> times;
    std::vector<double> ratios;
    for (const auto& round : rounds) {
      times.push_back(round[side]);
      ratios.push_back(round[side] / round[0]);
    }
    result.sweep.push_back({configs[side], median(times), median(ratios)});
  }
  std::ranges::sort(result.sweep, {}, &Ranked::relative_time);
}

}  // namespace tftune
