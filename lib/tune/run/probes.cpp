#include "tune/run/probes.hpp"

#include <cmath>
#include <utility>

#include "profile/lookup.hpp"
#include "tftune/error.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

constexpr size_t most_probe_rounds = 9;

/// A winner on a slice is probed on calls of up to this many times the length, and must gain this much there.
constexpr double wider_slice_factor = 4;
constexpr double least_whole_gain = 0.01;

/// The sizes between two probes are not timed, so each must gain enough to cover what those may lose.
constexpr double least_reach_gain = 0.03;

bool gains(const std::optional<Ratio>& ratio, double least) {
  return ratio && ratio->high < 1 && ratio->estimate < 1 - least;
}

/// Three such steps go as far as an entry may serve.
const double long_step = std::cbrt(nearest_cutoff);

/// A time rises in stairs, as tiles and threads fill up. Only a gain beyond this ratio, at both ends of a long step,
/// covers the stairs between them. Smaller gains take steps of half the length.
constexpr double long_step_ratio = 0.75;

/// Up to this extent, each fills the tiles in another way, so each is probed.
constexpr int64_t few = 16;

/// The next extent to probe, on the way to `limit`. It is odd, since tuned sizes are round and hide the cost of tails.
int64_t step_towards(int64_t extent, int64_t limit, double factor) {
  if (limit > extent ? extent < few : extent <= few) return extent + (limit > extent ? 1 : -1);
  const auto from = static_cast<double>(extent);
  return limit > extent ? std::min(static_cast<int64_t>(std::ceil(from * factor)) | 1, limit)
                        : std::max({(static_cast<int64_t>(from / factor) - 1) | 1, limit, few});
}

}  // namespace

Problem Probes::part_of(const Job& job, double call_seconds) const {
  return timed_problem(machine_, job, call_seconds, memory_allowance(machine_, job.problem) / 2);
}

Entry Probes::with_default(Entry entry) const {
  entry.config = job_.tunable->op().default_config(machine_, job_.problem);
  entry.evidence.tuned_ns = entry.evidence.default_ns;
  entry.evidence.ratio = {};
  entry.evidence.reach = {};
  return entry;
}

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
        disturbance_ = conditions;
        continue;
      }
      samples.start_block();
      samples.add_round(std::move(times));
      if (samples.blocks() < least_rounds) continue;
      ratio = samples.ratio(1, 0);
      if (ratio->high < 1 - least_whole_gain || ratio->low > 1 - least_whole_gain) break;
    }
  } catch (const CandidateFailure&) {
    return Ratio{};
  }
  return ratio;
}

void Probes::probe_whole(Entry& entry) {
  const Problem wider = part_of(job_, wider_slice_factor * call_seconds_);
  if (entry.evidence.slice.empty() || wider.shape == entry.evidence.slice) return;
  const std::optional<Ratio> ratio = compare(job_, wider, entry.config);
  if (!ratio) entry.evidence.conditions = disturbance_;
  if (!gains(ratio, least_whole_gain)) entry = with_default(entry);
}

std::optional<Entry> Probes::probe_again(const Entry& entry) {
  const std::optional<Ratio> ratio = compare(job_, timed(), entry.config);
  return ratio && ratio->estimate >= 1 ? std::optional(with_default(entry)) : std::nullopt;
}

std::optional<double> Probes::gain_at(const Entry& entry, const Problem& problem) {
  Job job = job_;
  const Op& op = job.tunable->op();
  try {
    job.problem = op.canonical(problem);
    if (job.problem != problem) return std::nullopt;
    const Config defaults = op.default_config(machine_, problem);
    const Config config = adapt(machine_, op, entry, problem, defaults);
    if (config == defaults || op.why_illegal(machine_, problem, defaults, config)) return std::nullopt;
    const std::optional<Ratio> ratio = compare(job, part_of(job, call_seconds_), config);
    return gains(ratio, least_reach_gain) ? std::optional(ratio->estimate) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // The op refuses this shape, or it does not fit in memory.
  }
}

Reach Probes::reach(const Entry& entry, const Line& line, double deadline) {
  const int64_t own = line.extent_of(job_.problem);
  const auto farthest = static_cast<int64_t>(nearest_cutoff);
  struct End {
    int64_t reached, limit;
    bool strides;
  };
  const bool strides = entry.evidence.ratio.estimate < long_step_ratio;
  std::array ends{End{own, std::max(line.least, divide_up(own, farthest)), strides},
                  End{own, std::min(line.most, own * farthest), strides}};
  const auto open = [](const End& end) { return end.reached != end.limit; };
  try {
    for (size_t turn = 1; std::ranges::any_of(ends, open) && workers_.now() < deadline; ++turn) {
      End& end = ends[turn % 2];
      if (!open(end)) continue;
      const int64_t next = step_towards(end.reached, end.limit, end.strides ? long_step : std::sqrt(long_step));
      const std::optional<double> ratio = gain_at(entry, line.at(job_.problem, next));
      const bool strode = std::exchange(end.strides, ratio && *ratio < long_step_ratio);
      if (strode && !end.strides) continue;  // A short step is tried in its place.
      ratio ? end.reached = next : end.limit = end.reached;
    }
  } catch (const Stopped& stop) {
    if (stop.interrupted) throw;
  }
  const auto bound = [&](const End& end) {
    return Shape{{line.dimension, line.at(job_.problem, end.reached).shape.at(line.dimension)}};
  };
  return {bound(ends[0]), bound(ends[1])};
}

}  // namespace tftune
