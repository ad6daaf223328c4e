#include "tune/search.hpp"

#include <array>
#include <cmath>

#include "tune/statistics.hpp"

namespace tftune {
namespace {

/// More challengers would spread a round over more time, and let drift into its ratios.
constexpr size_t race_size = 5;

/// After each round, a challenger stays only while its median log ratio to the best is under this.
constexpr std::array drop_above{0.4, 0.12, 0.03, 0.01, -0.005, -0.005, -0.01, -0.01, -0.01};

struct Challenger {
  Config config;
  std::vector<double> log_ratios{};

  /// Faster by the last margin, and in three rounds out of four: one lucky sample is not enough.
  bool leads() const {
    const auto wins = std::ranges::count_if(log_ratios, [](double ratio) { return ratio < 0; });
    return log_ratios.size() >= 3 && median(log_ratios) < drop_above.back() && 4 * wins >= 3 * std::ssize(log_ratios);
  }
  bool leads_by_far() const { return log_ratios.size() >= 4 && std::ranges::max(log_ratios) < -0.1; }
};

class Search {
 public:
  Search(Sampler& sampler, const SearchSpace& space, const SearchControl& control, std::mt19937_64& random,
         SearchState& state)
      : sampler_(sampler), space_(space), control_(control), random_(random), state_(state) {}

  void run() {
    state_.tried.insert(state_.best);
    while (time_left()) {
      std::vector<Challenger> field = next_field();
      if (field.empty()) return;
      std::vector<Config> settled = race(field);
      state_.tried.insert(settled.begin(), settled.end());
      if (control_.on_race) control_.on_race(settled, state_);
    }
  }

 private:
  bool time_left() { return sampler_.now() < control_.deadline(state_.best); }

  /// Seeds, then single steps from the best, then random jumps that may leave a local optimum.
  std::vector<Challenger> next_field() {
    std::vector<Challenger> field;
    const auto offer = [&](const Config& config) {
      if (field.size() < race_size && !state_.tried.contains(config) &&
          std::ranges::find(field, config, &Challenger::config) == field.end() && space_.legal(config)) {
        field.push_back({config});
      }
    };
    offer(space_.defaults);
    std::ranges::for_each(space_.seeds, offer);
    if (field.size() < race_size) std::ranges::for_each(neighbours(space_, state_.best), offer);
    for (int attempt = 0; attempt < 2000 && field.size() < race_size; ++attempt) {
      // Near the best at first, and anywhere once such points are used up.
      std::bernoulli_distribution changes(attempt < 200 ? 0.4 : 0.9);
      Config jump = state_.best;
      for (const Knob& knob : space_.knobs) {
        if (!knob.values.empty() && changes(random_)) jump[knob.name] = knob.values[random_() % knob.values.size()];
      }
      offer(jump);
    }
    return field;
  }

  void note_failure(const CandidateFailure& failure, std::vector<Challenger>& field) {
    if (failure.config == space_.defaults) throw CandidateFailure(failure);
    state_.failures.push_back({failure.config, failure.what()});
    state_.tried.insert(failure.config);
    std::erase_if(field, [&](const Challenger& challenger) { return challenger.config == failure.config; });
    if (failure.config != state_.best) return;
    state_.best = space_.defaults;
    for (Challenger& challenger : field) challenger.log_ratios.clear();
  }

  /// Returns the configs that lost or won. Those that the deadline cut off before their first round are not among them.
  std::vector<Config> race(std::vector<Challenger>& field) {
    std::vector<Config> settled;
    for (size_t round = 0; round < drop_above.size() && !field.empty() && time_left();) {
      try {
        const auto times = shuffled_round(field.size() + 1, random_, [&](size_t side) {
          return sampler_.sample(side < field.size() ? field[side].config : state_.best, usual_sample_seconds);
        });
        for (size_t side = 0; side < field.size(); ++side)
          field[side].log_ratios.push_back(std::log(times[side] / times.back()));
      } catch (const CandidateFailure& failure) {
        note_failure(failure, field);
        continue;
      }
      if (round == 0) std::ranges::transform(field, std::back_inserter(settled), &Challenger::config);
      std::erase_if(field,
                    [&](const Challenger& challenger) { return median(challenger.log_ratios) > drop_above[round]; });
      ++round;
      if (std::ranges::any_of(field, &Challenger::leads_by_far)) break;
    }
    crown(field);
    return settled;
  }

  /// The fastest leader whose output is right becomes the best.
  void crown(std::vector<Challenger>& field) {
    std::erase_if(field, [](const Challenger& challenger) { return !challenger.leads(); });
    std::ranges::sort(field, {}, [](const Challenger& challenger) { return median(challenger.log_ratios); });
    while (!field.empty()) {
      try {
        sampler_.check(field.front().config);
        state_.best = field.front().config;
        return;
      } catch (const CandidateFailure& failure) {
        note_failure(failure, field);
      }
    }
  }

  Sampler& sampler_;
  const SearchSpace& space_;
  const SearchControl& control_;
  std::mt19937_64& random_;
  SearchState& state_;
};

}  // namespace

SearchSpace search_space(const Tunable& tunable, const Machine& machine, const Problem& problem) {
  SearchSpace space{.defaults = tunable.op().default_config(machine, problem),
                    .knobs = tunable.space(machine, problem),
                    .seeds = tunable.seeds(machine, problem),
                    .legal = [&op = tunable.op(), &machine, problem](const Config& config) {
                      return !op.why_illegal(machine, problem, config);
                    }};
  for (Config& seed : space.seeds) seed.insert(space.defaults.begin(), space.defaults.end());
  return space;
}

std::vector<Config> neighbours(const SearchSpace& space, const Config& centre) {
  std::multimap<int64_t, Config> by_steps;
  for (const Knob& knob : space.knobs) {
    const auto& present = centre.at(knob.name);
    const bool ordered = std::holds_alternative<int64_t>(present);
    const int64_t place = std::ranges::count_if(knob.values, [&](const auto& value) { return value < present; });
    for (int64_t index = 0; index < std::ssize(knob.values); ++index) {
      Config config = centre;
      config[knob.name] = knob.values[index];
      if (config != centre && space.legal(config))
        by_steps.emplace(ordered ? std::max<int64_t>(1, std::abs(index - place)) : 1, config);
    }
  }
  std::vector<Config> configs;
  for (auto& [steps, config] : by_steps) configs.push_back(std::move(config));
  return configs;
}

void search(Sampler& sampler, const SearchSpace& space, const SearchControl& control, std::mt19937_64& random,
            SearchState& state) {
  Search(sampler, space, control, random, state).run();
}

}  // namespace tftune
