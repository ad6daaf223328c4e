// Looks for a faster config by racing challengers against the best so far. What it finds is only a nominee:
// confirm.hpp decides on fresh samples whether it is stored.
#pragma once

#include <set>

#include "tune/sampler.hpp"
#include "tune/tunable.hpp"

namespace tftune {

struct SearchSpace {
  Config defaults;
  std::vector<Knob> knobs;
  std::vector<Config> seeds;  ///< Complete configs, tried first.
  std::function<bool(const Config&)> legal;
};

/// The machine must outlive the result.
SearchSpace search_space(const Tunable& tunable, const Machine& machine, const Problem& problem);

/// The legal configs that differ from `centre` in one knob, those with the closest values first.
std::vector<Config> neighbours(const SearchSpace& space, const Config& centre);

struct Failure {
  Config config;
  std::string reason;
};

/// Enough to take a search up again.
struct SearchState {
  Config best;
  std::set<Config> tried{};
  std::vector<Failure> failures{};
};

struct SearchControl {
  /// When to stop, on the sampler's clock, given the best config so far.
  std::function<double(const Config& best)> deadline;
  /// Hears after each race which configs it settled.
  std::function<void(const std::vector<Config>& settled, const SearchState& state)> on_race{};
};

/// Goes on from `state` until the deadline, or until nothing is left to try. A failure of the default is thrown;
/// any other costs that one candidate.
void search(Sampler& sampler, const SearchSpace& space, const SearchControl& control, std::mt19937_64& random,
            SearchState& state);

}  // namespace tftune
