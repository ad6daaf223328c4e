#include "tune/confirm.hpp"

#include "tune/statistics.hpp"

namespace tftune {
namespace {

constexpr int most_blocks = 8;

bool wins(const Ratio& ratio) { return ratio.high < 1 && ratio.estimate < 1 - tie_band; }

bool differ_in_threads(const std::vector<Config>& sides) {
  return sides.front().contains("threads") && std::ranges::any_of(sides, [&](const Config& side) {
           return side.at("threads") != sides.front().at("threads");
         });
}

PairedSamples sample_finalists(Sampler& sampler, const std::vector<Config>& sides, const ConfirmTimes& times,
                               std::mt19937_64& random) {
  // A quota throttles once a period, so only a sample that spans periods charges the stall to the side that caused it.
  const bool span_periods = times.quota_period_seconds > 0 && differ_in_threads(sides);
  const double sample_seconds = span_periods ? 2 * times.quota_period_seconds : usual_sample_seconds;
  PairedSamples samples;
  // Fixed before any sample is seen: stopping at the first lucky look would make the interval too narrow.
  const double available = times.deadline - sampler.now();
  const int blocks = std::clamp(static_cast<int>(available / std::max(3 * times.refresh_seconds, 0.1)), least_blocks,
                                span_periods ? least_blocks : most_blocks);
  try {
    for (int block = 0; block < blocks; ++block) {
      const double end =
          sampler.now() + std::max((times.deadline - sampler.now()) / (blocks - block), times.quota_period_seconds);
      sampler.refresh();
      samples.start_block();
      double round_seconds = 0;
      for (int round = 0; round < (span_periods ? 1 : times.rounds) || sampler.now() + round_seconds < end; ++round) {
        const double start = sampler.now();
        samples.add_round(shuffled_round(sides.size(), random,
                                         [&](size_t side) { return sampler.sample(sides[side], sample_seconds); }));
        round_seconds = sampler.now() - start;
      }
    }
  } catch (const Stopped& stop) {
    if (stop.interrupted || samples.blocks() < 2) throw;
  }
  return samples;
}

}  // namespace

Confirmed confirm(Sampler& sampler, const Finalists& finalists, const ConfirmTimes& times, std::mt19937_64& random) {
  std::vector<Config> sides{finalists.defaults};
  const auto side_of = [&](const Config& config) {
    const size_t side = std::ranges::find(sides, config) - sides.begin();
    if (side == sides.size()) sides.push_back(config);
    return side;
  };
  const size_t stored = side_of(finalists.stored.value_or(finalists.defaults));
  const size_t nominee = side_of(finalists.nominee);
  if (sides.size() == 1) {
    std::vector<double> alone(times.rounds);
    for (double& time : alone) time = sampler.sample(finalists.defaults, usual_sample_seconds);
    return {finalists.defaults, {.tuned_ns = median(alone), .default_ns = median(alone)}};
  }
  const PairedSamples samples = sample_finalists(sampler, sides, times, random);
  size_t chosen = samples.ratio(stored, 0).estimate < 1 ? stored : 0;
  if (wins(samples.ratio(nominee, 0)) && wins(samples.ratio(nominee, chosen))) chosen = nominee;
  const Ratio ratio = samples.ratio(chosen, 0);
  const double default_ns = median(samples.times(0));
  return {sides[chosen], {.tuned_ns = default_ns * ratio.estimate, .default_ns = default_ns, .ratio = ratio}};
}

Confirmed confirm_surviving(Sampler& sampler, Finalists finalists, const ConfirmTimes& times, std::mt19937_64& random,
                            History& history) {
  for (;;) {
    try {
      return confirm(sampler, finalists, times, random);
    } catch (const CandidateFailure& failure) {
      if (failure.config == finalists.defaults) throw;
      history.note(failure.evaluation());
      if (finalists.stored == failure.config) finalists.stored.reset();
      if (finalists.nominee == failure.config) finalists.nominee = finalists.defaults;
    }
  }
}

}  // namespace tftune
