#include <array>
#include <cmath>

#include "tune/measure/statistics.hpp"
#include "tune/search/candidates.hpp"

namespace tftune {
namespace {

/// More challengers would spread a round over more time, and let drift into its ratios.
constexpr size_t race_size = 5;

/// After each round, a challenger stays only while its median log ratio to the best is under this.
constexpr std::array drop_above{0.4, 0.12, 0.03, 0.01, -0.005, -0.005, -0.01, -0.01, -0.01};

struct Challenger {
  Config config;
  std::vector<double> log_ratios{};
  bool dropped = false;

  /// Faster by the last threshold of drop_above, and in three rounds out of four: one lucky sample is not enough.
  bool leads() const {
    const auto wins = std::ranges::count_if(log_ratios, [](double ratio) { return ratio < 0; });
    return log_ratios.size() >= 3 && median(log_ratios) < drop_above.back() && 4 * wins >= 3 * std::ssize(log_ratios);
  }
  bool leads_by_far() const { return log_ratios.size() >= 4 && std::ranges::max(log_ratios) < -0.1; }
};

class Races : Search {
 public:
  explicit Races(const Search& search) : Search(search) {}

  void run() {
    sampler.take_conditions();
    while (time_left()) {
      try {
        if (!state.measured(state.best))
          record(proposer_, {state.best, sampler.sample(state.best, usual_sample_seconds)});
        if (!fill_field()) break;
        run_rounds();
        settle();
      } catch (const CandidateFailure& failure) {
        note_failure(failure);
      }
    }
    state.exhausted = proposer_.finished();
  }

 private:
  bool fill_field() {
    while (field_.size() < std::min(race_size, configs_left())) {
      const size_t wanted = configs_left() - field_.size();
      const auto config = field_.empty() ? candidates_.next(wanted) : candidates_.next_if_built(wanted);
      if (!config) break;
      field_.push_back({*config});
    }
    return !field_.empty();
  }

  void note_failure(const CandidateFailure& failure) {
    if (failure.config == space.defaults) throw CandidateFailure(failure);
    std::erase_if(field_, [&](const Challenger& challenger) { return challenger.config == failure.config; });
    if (failure.config == state.best) {
      state.best = space.defaults;
      std::erase_if(field_, [&](const Challenger& challenger) { return challenger.config == state.best; });
      for (Challenger& challenger : field_) challenger = {challenger.config};
    }
    record(proposer_, failure.evaluation());
  }

  /// Throws if the best config fails, since all ratios are relative to it.
  void run_rounds() {
    for (size_t round = 0; round < drop_above.size() && time_left();) {
      std::vector<Challenger*> running;
      for (Challenger& challenger : field_) {
        if (!challenger.dropped) running.push_back(&challenger);
      }
      if (running.empty()) return;
      try {
        const auto times = shuffled_round(running.size() + 1, random, [&](size_t side) {
          return sampler.sample(side < running.size() ? running[side]->config : state.best, usual_sample_seconds);
        });
        // Costs that repeat to the last bit are counts, which no load changes.
        const bool repeats = std::exchange(last_best_cost_, times.back()) == times.back();
        if (const auto conditions = sampler.take_conditions(); sampler.doubts(conditions) && !repeats) {
          state.disturbance = conditions;
          continue;
        }
        for (size_t side = 0; side < running.size(); ++side) {
          running[side]->log_ratios.push_back(std::log(times[side] / times.back()));
          running[side]->dropped = median(running[side]->log_ratios) > drop_above[round];
        }
        ++round;
      } catch (const CandidateFailure& failure) {
        if (failure.config == state.best) throw;
        note_failure(failure);
      }
      if (std::ranges::any_of(field_, &Challenger::leads_by_far)) return;
    }
  }

  /// The fastest leader whose output is right becomes the best. A challenger's cost is the best config's cost
  /// multiplied by their paired ratio, so that the machine's drift stays out of the model.
  void settle() {
    std::vector<Challenger> field = std::exchange(field_, {});
    std::erase_if(field, [](const Challenger& challenger) { return challenger.log_ratios.empty(); });
    std::vector<Evaluation> results;
    std::multimap<double, size_t> leaders;
    for (const Challenger& challenger : field) {
      const double cost = state.history.cost(state.best) * std::exp(median(challenger.log_ratios));
      if (challenger.leads()) leaders.emplace(cost, results.size());
      results.push_back({challenger.config, cost});
    }
    for (const auto& [cost, index] : leaders) {
      try {
        sampler.check(results[index].config);
        state.best = results[index].config;
        break;
      } catch (const CandidateFailure& failure) {
        if (failure.config == space.defaults) throw;
        results[index] = failure.evaluation();
      }
    }
    for (const Evaluation& result : results) record(proposer_, result);
  }

  Candidates candidates_{*this};
  ConfigProposer& proposer_ = candidates_.proposer;
  std::vector<Challenger> field_;
  double last_best_cost_ = 0;
};

}  // namespace

void race(const Search& search) {
  if (!search.state.history.contains(search.state.best)) search.space.seeds.push_back(search.state.best);
  Races(search).run();
}

}  // namespace tftune
