#include "tune/search/confirm.hpp"

#include <cmath>

#include "tune/measure/blocks.hpp"

namespace tftune {
namespace {

constexpr int most_blocks = 8;

/// With fewer blocks, Student's interval is too wide at a small tail to show a gain of a few percent.
constexpr size_t blocks_for_small_tail = 12;

bool wins(const Ratio& ratio) { return ratio.high < 1 && ratio.estimate < 1 - tie_band; }

double as_time(double cost, double scale) {
  return scale > 0 ? std::exp(std::clamp(cost / scale, -100.0, 100.0)) : std::max(cost, 1e-100);
}

double as_cost(double time, double scale) { return scale > 0 ? scale * std::log(time) : time; }

bool differ_in_threads(const std::vector<Config>& sides) {
  return sides.front().contains("threads") && std::ranges::any_of(sides, [&](const Config& side) {
           return side.at("threads") != sides.front().at("threads");
         });
}

/// Without `wanted`, the blocks are as many as the time allows.
MeasuredBlocks sample_finalists(Sampler& sampler, const std::vector<Config>& sides, double scale,
                                const ConfirmTimes& times, std::mt19937_64& random, std::optional<size_t> wanted = {}) {
  // A CPU quota throttles per period, so only a sample that spans periods charges the stall to the side that caused it.
  const bool span_periods = times.quota_period_seconds > 0 && differ_in_threads(sides);
  const double sample_seconds = span_periods ? 2 * times.quota_period_seconds : usual_sample_seconds;
  // Fixed before any sample is seen: stopping at the first lucky look would make the interval too narrow.
  const double available = times.deadline - sampler.now();
  const double round_at_least = static_cast<double>(sides.size()) * times.sample_seconds;
  const size_t blocks = wanted.value_or(
      std::clamp(static_cast<int>(available / std::max({3 * times.refresh_seconds, round_at_least, 0.1})), least_blocks,
                 span_periods ? least_blocks : most_blocks));
  return measure_blocks(sampler, {blocks, least_blocks, times.retry_until}, [&](size_t left, Rounds& rounds) {
    const double end = sampler.now() + std::max((times.deadline - sampler.now()) / left, times.quota_period_seconds);
    sampler.refresh();
    double round_seconds = 0;
    while (std::ssize(rounds) < (span_periods ? 1 : times.rounds) || sampler.now() + round_seconds < end) {
      const double start = sampler.now();
      rounds.push_back(shuffled_round(sides.size(), random, [&](size_t side) {
        return as_time(sampler.sample(sides[side], sample_seconds), scale);
      }));
      round_seconds = sampler.now() - start;
    }
  });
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
    const auto [alone, conditions] =
        measure_blocks(sampler, {1, 1, times.retry_until}, [&](size_t /*left*/, Rounds& rounds) {
          while (std::ssize(rounds) < times.rounds) rounds.push_back({sampler.sample(sides[0], usual_sample_seconds)});
        });
    const double time = median(alone.times(0));
    return {finalists.defaults, {.tuned_ns = time, .default_ns = time, .conditions = conditions}};
  }
  const double scale = finalists.cost_scale;
  const double start = sampler.now();
  MeasuredBlocks measured = sample_finalists(sampler, sides, scale, times, random);
  PairedSamples& samples = measured.samples;
  const auto choose = [&](double tail) {
    const size_t holder = samples.ratio(stored, 0).estimate < 1 ? stored : 0;
    return wins(samples.ratio(nominee, 0, tail)) && wins(samples.ratio(nominee, holder)) ? nominee : holder;
  };
  // There may be two looks, and each gets half of the tail.
  const double tail = times.tail < usual_tail ? times.tail / 2 : usual_tail;
  if (const size_t likely = choose(usual_tail);
      wins(samples.ratio(likely, 0)) && !wins(samples.ratio(likely, 0, tail))) {
    const size_t more = blocks_for_small_tail - samples.blocks();
    ConfirmTimes later = times;
    later.deadline = std::lerp(start, sampler.now(), 1 + static_cast<double>(more) / samples.blocks());
    if (later.deadline < times.extend_until) {
      const MeasuredBlocks added = sample_finalists(sampler, sides, scale, later, random, more);
      if (!sampler.doubts(added.conditions)) samples.append(added.samples);
    }
  }
  const size_t chosen = choose(tail);
  const Ratio ratio = samples.ratio(chosen, 0, tail);
  const double default_ns = median(samples.times(0));
  return {sides[chosen],
          {.tuned_ns = as_cost(default_ns * ratio.estimate, scale),
           .default_ns = as_cost(default_ns, scale),
           .ratio = ratio,
           .conditions = measured.conditions}};
}

Confirmed unconfirmed(const Finalists& finalists, const History& history) {
  const double tuned = history.cost(finalists.nominee);
  const double untuned = history.cost(finalists.defaults);
  const double ratio = as_time(tuned, finalists.cost_scale) / as_time(untuned, finalists.cost_scale);
  return {finalists.nominee, {tuned, untuned, {ratio, ratio, ratio}}};
}

Confirmed confirm_surviving(Sampler& sampler, Finalists finalists, const ConfirmTimes& times, std::mt19937_64& random,
                            History& history) {
  for (int stored_failures = 0;;) {
    try {
      return confirm(sampler, finalists, times, random);
    } catch (const CandidateFailure& failure) {
      if (failure.config == finalists.defaults) throw;
      if (finalists.stored == failure.config && may_try_again(failure, ++stored_failures)) continue;
      history.note(failure.evaluation());
      if (finalists.stored == failure.config) finalists.stored.reset();
      if (finalists.nominee == failure.config) finalists.nominee = finalists.defaults;
    }
  }
}

}  // namespace tftune
