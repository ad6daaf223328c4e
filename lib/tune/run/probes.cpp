#include "tune/run/probes.hpp"

#include <cmath>

#include "profile/lookup.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

constexpr size_t most_probe_rounds = 9;

/// Three such steps go as far as an entry may serve.
const double step_factor = std::cbrt(nearest_cutoff);

/// The next extent to probe, on the way to `limit`. It is odd, since tuned sizes are round and hide the cost of tails.
int64_t step_towards(int64_t extent, int64_t limit) {
  const auto from = static_cast<double>(extent);
  return limit > extent ? std::min(static_cast<int64_t>(std::ceil(from * step_factor)) | 1, limit)
                        : std::max((static_cast<int64_t>(from / step_factor) - 1) | 1, limit);
}

}  // namespace

std::optional<Ratio> Probes::compare(const Job& job, const Problem& timed, const Config& config) {
  const std::array sides{job.tunable->op().default_config(machine_, job.problem), config};
  workers_.open(job, timed, estimated_seconds(machine_, *job.tunable, timed));
  workers_.take_conditions();
  PairedSamples samples;
  std::optional<Ratio> ratio;
  try {
    for (size_t round = 0; round < 2 * most_probe_rounds && samples.blocks() < most_probe_rounds; ++round) {
      std::vector<double> times =
          shuffled_round(2, random_, [&](size_t side) { return workers_.sample(sides[side], usual_sample_seconds); });
      if (const auto conditions = workers_.take_conditions(); workers_.doubts(conditions)) {
        disturbance = conditions;
        continue;
      }
      samples.start_block();
      samples.add_round(std::move(times));
      if (samples.blocks() < least_rounds) continue;
      ratio = samples.ratio(1, 0);
      if (ratio->high < 1 - tie_band / 2 || ratio->low > 1 - tie_band / 2) break;
    }
  } catch (const CandidateFailure&) {
    return Ratio{};
  }
  return ratio;
}

bool Probes::helps(Job job, const Entry& entry, const Problem& problem, double call_seconds) {
  const Op& op = job.tunable->op();
  try {
    job.problem = op.canonical(problem);
    if (job.problem != problem) return false;
    const Config defaults = op.default_config(machine_, problem);
    const Config config = adapt(machine_, op, entry, problem, defaults);
    if (config == defaults || op.why_illegal(machine_, problem, defaults, config)) return false;
    const auto ratio =
        compare(job, timed_problem(machine_, job, call_seconds, memory_allowance(machine_, problem) / 2), config);
    return ratio && is_sure_gain(*ratio);
  } catch (const Error&) {
    return false;  // The op refuses this shape, or it does not fit in memory.
  }
}

Reach Probes::reach(const Job& job, const Entry& entry, const Line& line, double call_seconds, double deadline) {
  const int64_t own = line.extent_of(job.problem);
  const auto farthest = static_cast<int64_t>(nearest_cutoff);
  struct End {
    int64_t reached, limit;
  };
  std::array ends{End{own, std::max(line.least, divide_up(own, farthest))},
                  End{own, std::min(line.most, own * farthest)}};
  const auto open = [](const End& end) { return end.reached != end.limit; };
  try {
    for (size_t turn = 1; std::ranges::any_of(ends, open) && workers_.now() < deadline; ++turn) {
      End& end = ends[turn % 2];
      if (!open(end)) continue;
      const int64_t next = step_towards(end.reached, end.limit);
      helps(job, entry, line.at(job.problem, next), call_seconds) ? end.reached = next : end.limit = end.reached;
    }
  } catch (const Stopped& stop) {
    if (stop.interrupted) throw;
  }
  const auto bound = [&](const End& end) {
    return Shape{{line.dimension, line.at(job.problem, end.reached).shape.at(line.dimension)}};
  };
  return {bound(ends[0]), bound(ends[1])};
}

}  // namespace tftune
