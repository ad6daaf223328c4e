// Search, confirmation and their statistics, on a simulated clock.
#include "tune/search/search.hpp"

#include <cmath>

#include "support/common.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/confirm.hpp"

namespace tftune::test {
namespace {

Config point(int64_t x, int64_t y = 0) { return {{"x", x}, {"y", y}}; }

/// Times have 5% noise and a drift that all configs share. Each config has its own luck with each allocation.
class SimulatedSampler final : public Sampler {
 public:
  SimulatedSampler(std::function<double(int64_t x, int64_t y)> cost, uint64_t seed)
      : cost_(std::move(cost)), random_(seed) {}

  double sample(const Config& config, double seconds) override {
    clock_ += seconds;
    longest_sample = std::max(longest_sample, seconds);
    if (config == crashing) throw CandidateFailure(config, "crashed");
    if (config == lucky && samples[config]++ < lucky_samples) return 1;
    const double luck = luck_.try_emplace(config, noise(allocation_noise)).first->second;
    return cost_(int_knob(config, "x"), int_knob(config, "y")) * (1 + 0.3 * std::sin(clock_)) * luck * noise(0.05);
  }
  void check(const Config& config) override {
    if (config == wrong) throw CandidateFailure(config, "wrong result");
  }
  void refresh() override { luck_.clear(); }
  double now() override { return clock_; }

  Config crashing, wrong, lucky;
  int lucky_samples = 0;
  double allocation_noise = 0.005;
  double longest_sample = 0;
  std::map<Config, int> samples;

 private:
  double noise(double sigma) { return std::exp(std::normal_distribution(0.0, sigma)(random_)); }

  std::function<double(int64_t, int64_t)> cost_;
  std::mt19937_64 random_;
  std::map<Config, double> luck_;
  double clock_ = 0;
};

const SearchSpace& plane() {
  static const SearchSpace space{.defaults = point(0),
                                 .knobs = {{"x", {0, 1, 2, 3, 4, 5, 6, 7}}, {"y", {0, 1, 2, 3, 4, 5, 6, 7}}},
                                 .seeds = {},
                                 .legal = [](const Config& config) { return config != point(7, 7); }};
  return space;
}

struct Tuned {
  Confirmed verdict;
  SearchState state;
};

Tuned tune_on(SimulatedSampler& sampler, const std::optional<Config>& stored = {}) {
  std::mt19937_64 random(1);
  SearchState state{.best = stored.value_or(point(0))};
  SearchSpace space = plane();
  SearchControl control{.deadline = [](const Config&) { return 2.0; }};
  race({sampler, space, control, random, state});
  return {
      confirm(sampler, {point(0), stored, state.best}, {.deadline = sampler.now() + 1, .refresh_seconds = 0}, random),
      state};
}

double bowl(int64_t x, int64_t y) { return 100.0 + 15 * static_cast<double>(std::abs(x - 5) + std::abs(y - 2)); }

}  // namespace

TEST_SUITE("search") {
  TEST_CASE("the optimum is found through noise and drift, with an interval that holds the true gain") {
    int covered = 0;
    for (int seed = 0; seed < 20; ++seed) {
      SimulatedSampler sampler(bowl, seed);
      const auto [verdict, state] = tune_on(sampler);
      CHECK(verdict.config == point(5, 2));
      CHECK_FALSE(state.history.contains(point(7, 7)));
      const double truth = bowl(5, 2) / bowl(0, 0);
      covered += verdict.evidence.ratio.low <= truth && truth <= verdict.evidence.ratio.high ? 1 : 0;
    }
    CHECK(covered >= 17);
  }

  TEST_CASE("a slow config with a lucky sample, or a whole lucky search, is not stored") {
    for (const int lucky_samples : {1, 9}) {
      SimulatedSampler sampler([](int64_t x, int64_t y) { return x + y == 0 ? 100 : 130; }, 1);
      sampler.lucky = point(1);
      sampler.lucky_samples = lucky_samples;
      CHECK(tune_on(sampler).verdict.config == point(0));
    }
    SimulatedSampler sampler([](int64_t x, int64_t /*y*/) { return x == 0 ? 100 : 130; }, 1);
    std::mt19937_64 random(1);
    CHECK(confirm(sampler, {point(0), {}, point(1)}, {1, 0}, random).config == point(0));
  }

  TEST_CASE("twenty noisy runs make one choice: the default among ties, and the stored config among tied winners") {
    std::optional<Config> stored;
    for (int seed = 0; seed < 20; ++seed) {
      SimulatedSampler flat([](int64_t x, int64_t /*y*/) { return 100 - 0.1 * x; }, seed);
      CHECK(tune_on(flat).verdict.config == point(0));
      SimulatedSampler plateau([](int64_t x, int64_t y) { return x == 0 ? 100 : 70 + 0.1 * y; }, seed);
      const Config chosen = tune_on(plateau, stored).verdict.config;
      CHECK(chosen == stored.value_or(chosen));
      CHECK(int_knob(chosen, "x") > 0);
      stored = chosen;
    }
  }

  TEST_CASE("luck with one allocation does not pass for a gain") {
    int fooled = 0;
    for (int seed = 0; seed < 100; ++seed) {
      SimulatedSampler sampler([](int64_t /*x*/, int64_t /*y*/) { return 100; }, seed);
      sampler.allocation_noise = 0.1;
      std::mt19937_64 random(seed);
      fooled += confirm(sampler, {point(0), {}, point(1)}, {0.3, 0}, random).config != point(0) ? 1 : 0;
    }
    CHECK(fooled <= 7);  // The interval allows 2.5 in 100.
  }

  TEST_CASE("one problem of many needs a surer gain, and takes more blocks to show a true one") {
    const auto winners = [](double cost, double extend_until) {
      int count = 0;
      for (int seed = 0; seed < 200; ++seed) {
        SimulatedSampler sampler([&](int64_t x, int64_t /*y*/) { return x == 0 ? 100 : cost; }, seed);
        sampler.allocation_noise = 0.04;
        std::mt19937_64 random(seed);
        const ConfirmTimes times{
            .deadline = 0.1, .refresh_seconds = 0, .tail = usual_tail / 50, .extend_until = extend_until};
        count += confirm(sampler, {point(0), {}, point(1)}, times, random).config != point(0) ? 1 : 0;
      }
      return count;
    };
    CHECK(winners(100, 10) <= 1);
    CHECK(winners(85, 0) < 40);
    CHECK(winners(85, 10) > 160);
  }

  TEST_CASE("a stored config that has become slower than the default is dropped") {
    SimulatedSampler sampler([](int64_t x, int64_t y) { return 100 + 10 * (x + y); }, 2);
    CHECK(tune_on(sampler, point(3)).verdict.config == point(0));
  }

  TEST_CASE("a wrong or crashing config costs only itself; a crashing default ends the search") {
    SimulatedSampler sampler(bowl, 3);
    sampler.wrong = point(5, 2);
    sampler.crashing = point(1);
    const auto [verdict, state] = tune_on(sampler);
    CHECK(bowl(int_knob(verdict.config, "x"), int_knob(verdict.config, "y")) == 115);
    CHECK(state.history.failures().size() == 2);
    SimulatedSampler doomed(bowl, 3);
    doomed.crashing = point(0);
    CHECK_THROWS_AS(tune_on(doomed), CandidateFailure);
  }

  TEST_CASE("the search stops at its deadline, and drops clear losers after one round") {
    SimulatedSampler sampler([](int64_t x, int64_t y) { return x + y == 0 ? 100 : 300; }, 4);
    std::mt19937_64 random(1);
    SearchState state{.best = point(0)};
    SearchSpace space = plane();
    SearchControl control{.deadline = [](const Config&) { return 0.03; }};
    race({sampler, space, control, random, state});
    CHECK(sampler.now() < 0.04);
    CHECK(state.history.size() > 20);
  }

  TEST_CASE("under a quota, samples of different thread counts span scheduler periods") {
    SimulatedSampler sampler(bowl, 5);
    std::mt19937_64 random(1);
    Finalists finalists{point(0), {}, point(5, 2)};
    finalists.defaults["threads"] = 1;
    finalists.nominee["threads"] = 2;
    confirm(sampler, finalists, {.deadline = 0.1, .refresh_seconds = 0, .quota_period_seconds = 0.1}, random);
    CHECK(sampler.longest_sample >= 0.2);
  }

  TEST_CASE("the interval is Student's, over the blocks' medians") {
    PairedSamples samples;
    for (const double log_ratio : {0.1, 0.2, 0.3}) {
      samples.start_block();
      for (const double outlier : {1.0, 50.0, 1.0}) samples.add_round({outlier * std::exp(log_ratio), 1});
    }
    CHECK(std::log(samples.ratio(0, 1).estimate) == doctest::Approx(0.2));
    CHECK(std::log(samples.ratio(0, 1).high) == doctest::Approx(0.2 + 4.302653 * 0.1 / std::sqrt(3)));
    CHECK(quantile({4, 1, 3, 2}, 0.25) == 1.75);
  }
}

}  // namespace tftune::test
