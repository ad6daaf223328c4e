// Decides how long and how often the two sides are sampled.
#include "gate/attribution/attribution.hpp"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/fail.hpp"
#include "gate/attribution/comparison.hpp"

namespace tftune {
namespace {

/// With 2,000 samples a side, a function that grows from 30% of the time to 40% stands out by four standard errors.
constexpr double sampled_seconds = 0.4;

/// A sample with its stack takes 4 KiB.
constexpr double most_samples_of_a_run = 4000;

/// While the result is unclear, both sides are sampled again, up to these limits.
constexpr int most_sampling_rounds = 4;
constexpr double sampling_patience_seconds = 4;

/// Without the time for which other programs had the CPU.
double own_seconds(const PerfRecording& recording) {
  return recording.waiting_seconds + std::min(recording.awake_seconds, recording.running_seconds);
}

class SideSampler {
 public:
  SideSampler(const SampledBenchmark& benchmark, const Round& times, Perf& perf)
      : benchmark_(benchmark),
        perf_(perf),
        // One long iteration is all that a suite would run.
        fixed_seconds_(benchmark.fixed_seconds > 0 || 1e-9 * times.candidate_ns < sampled_seconds
                           ? benchmark.fixed_seconds
                           : 1e-9 * times.candidate_ns) {}

  void add_round() {
    if (fixed_seconds_ > 0) {
      const int repeats = static_cast<int>(std::ceil(sampled_seconds / fixed_seconds_));
      const Pair runs = record(0, repeats, repeats * fixed_seconds_);
      fixed_seconds_ = std::max(own_seconds(runs[1]) / repeats, 1e-3);
      return add(1, runs);
    }
    const Pair brief = record(0, 1, sampled_seconds);
    // What is left once a long start-up is taken out must exceed the noise of that start-up.
    const double seconds = std::clamp(own_seconds(brief[1]), sampled_seconds, 5 * sampled_seconds);
    const Pair full = record(seconds, 1, seconds + own_seconds(brief[1]));
    // A benchmark may set its own time or count of iterations.
    const auto lengthened = [&](size_t side) {
      return own_seconds(full[side]) > own_seconds(brief[side]) + seconds / 5;
    };
    add(lengthened(0) && lengthened(1) ? -1 : 1, brief);
    add(1, full);
  }

  const std::array<WeightedRecordings, 2>& sides() const { return sides_; }

 private:
  using Pair = std::array<PerfRecording, 2>;

  Pair record(double seconds, int repeats, double expected_seconds) {
    if (steady_seconds() + 2 * expected_seconds > benchmark_.deadline) throw Stopped(false);
    const double period = std::max(shortest_sample_period, expected_seconds * threads_ / most_samples_of_a_run);
    Pair runs;
    for (const GateSide side : baseline_first) {
      const std::string failure = benchmark_.run(side, perf_.launcher(period, repeats), seconds);
      if (!failure.empty()) reject("make {} run under perf ({})", side_name(side), failure);
      std::optional<PerfRecording> recording = perf_.read();
      if (!recording) return record(seconds, repeats, expected_seconds);
      runs[side] = std::move(*recording);
    }
    if (seconds > 0 || fixed_seconds_ > 0) threads_ = std::max(runs[0].running_seconds / own_seconds(runs[0]), 1.0);
    return runs;
  }

  void add(double weight, const Pair& runs) {
    for (const size_t side : {0, 1}) sides_[side].emplace_back(weight, runs[side]);
  }

  const SampledBenchmark& benchmark_;
  Perf& perf_;
  double fixed_seconds_;
  /// Until it is known, a guess that keeps the samples of a program that uses every CPU within bounds.
  double threads_ = std::max(std::thread::hardware_concurrency() / 8.0, 1.0);
  std::array<WeightedRecordings, 2> sides_;
};

}  // namespace

Attribution where_time_went(const SampledBenchmark& benchmark, const Round& times) {
  std::optional<Attribution> found;
  std::string remedy;
  try {
    const double start = steady_seconds();
    if (start >= benchmark.deadline) throw Stopped(false);
    Perf perf(benchmark.deadline, benchmark.workers);
    SideSampler sampler(benchmark, times, perf);
    for (int round = 1; round <= most_sampling_rounds; ++round) {
      sampler.add_round();
      const Explanation explanation = compare_samples(sampler.sides(), times, perf, round > 1);
      found = explanation.attribution;
      if (explanation.clear || steady_seconds() > start + sampling_patience_seconds) break;
    }
  } catch (const Stopped& stop) {
    if (stop.interrupted) throw;
    remedy = "give a longer --budget";
  } catch (const std::exception& error) {
    remedy = error.what();
  }
  if (!found) return {.note = "to see which functions grew, " + remedy};
  if (benchmark.part_of_run && !found->functions.empty())
    add_remark(found->note, "the samples cover all that the program does");
  return *found;
}

}  // namespace tftune
