#include "tune/search/resume.hpp"

#include <cmath>

namespace tftune {
namespace {

constexpr size_t most_neighbours = 4;

/// A shared machine's speed drifts by up to 40% between runs, and one sample is off by up to a quarter besides.
constexpr double most_drift = 1.5;
constexpr double most_scatter = 0.25;

/// Costs that a count or a model gives repeat but for rounding.
constexpr double exact_scatter = 1e-6;

bool is_fatal(const Evaluation& one) { return one.reason == fatal_once || one.reason == fatal_twice; }

bool has_knobs_of(const SearchSpace& space, const Config& config) {
  return std::ranges::equal(config, space.defaults, {}, &Config::value_type::first, &Config::value_type::first);
}

bool lies_in(const SearchSpace& space, const Config& config) {
  const auto is_listed = [&](const Knob& knob) { return std::ranges::count(knob.values, config.at(knob.name)) > 0; };
  return has_knobs_of(space, config) && std::ranges::all_of(space.knobs, is_listed) && space.legal(config);
}

/// The factor by which costs have drifted since; nothing if the two have changed in any other way.
std::optional<double> drift_of(Sampler& sampler, const Evaluation& first, const Evaluation& best) {
  const auto near = [](double one, double other, double scatter) {
    return std::abs(one - other) <= scatter * std::max(std::abs(one), std::abs(other));
  };
  try {
    for (int attempt = 0; attempt < 2; ++attempt) {
      const double first_now = sampler.sample(first.config, usual_sample_seconds);
      const double best_now = &best == &first ? first_now : sampler.sample(best.config, usual_sample_seconds);
      const double drift = first.cost > 0 ? std::clamp(first_now / first.cost, 1 / most_drift, most_drift) : 1;
      const double scatter = near(first_now, first.cost, exact_scatter) ? exact_scatter : most_scatter;
      if (!near(first_now, drift * first.cost, most_scatter) || !near(best_now, drift * best.cost, scatter)) continue;
      sampler.check(best.config);
      return drift;
    }
  } catch (const CandidateFailure&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

void start_from_neighbours(SearchSpace& space, const HistoryFile& file) {
  for (const History& history : file.neighbours(most_neighbours)) {
    std::vector<Evaluation> tried = history.all();
    std::erase_if(tried, [&](const Evaluation& one) { return !has_knobs_of(space, one.config); });
    if (!tried.empty()) space.neighbours.push_back(std::move(tried));
  }
}

void resume(const Search& search, const History& history) {
  SearchSpace& space = search.space;
  SearchState& state = search.state;
  std::vector<Evaluation> earlier = history.all();
  std::erase_if(earlier, [&](const Evaluation& one) { return !lies_in(space, one.config); });
  std::vector<Evaluation> working = earlier;
  std::erase_if(working, [](const Evaluation& one) { return one.fault != Fault::none; });
  const auto best = std::ranges::min_element(working, {}, &Evaluation::cost);
  const auto drift = working.empty() ? std::nullopt : drift_of(search.sampler, working.front(), *best);
  if (!drift) {
    if (!working.empty()) space.neighbours.insert(space.neighbours.begin(), earlier);
    space.neighbours.resize(std::min(space.neighbours.size(), most_neighbours));
    std::erase_if(earlier, std::not_fn(is_fatal));
  } else if (ConfigProposer(space, earlier, search.random).at_most_left(0)) {
    // A run that failed or timed out may have been the machine's fault, and there is nothing else left to try.
    std::erase_if(earlier, [](const Evaluation& one) {
      return (one.fault == Fault::run || one.fault == Fault::timeout) && !is_fatal(one);
    });
  }
  for (Evaluation& one : earlier) {
    if (state.history.contains(one.config)) continue;
    one.cost *= drift.value_or(1);
    state.history.note(one);
    ++state.spent.remembered;
  }
  if (drift && state.best.empty()) state.best = best->config;
}

}  // namespace tftune
