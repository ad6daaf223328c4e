// Looks for a faster config among those that a ConfigProposer proposes. What it finds is only a nominee: confirm.hpp
// decides on fresh samples whether it is stored.
#pragma once

#include "tune/measure/builder.hpp"
#include "tune/search/history.hpp"
#include "tune/search/proposer.hpp"

namespace tftune {

/// The machine must outlive the result.
SearchSpace search_space(const Tunable& tunable, const Machine& machine, const Problem& problem);

/// The legal configs that differ from `centre` in one knob.
std::vector<Config> neighbours(const SearchSpace& space, const Config& centre);

/// Where the time of one run went.
struct Spent {
  double building_seconds = 0;  ///< Waiting for builds. Those that run beside the samples cost nothing.
  double measuring_seconds = 0;
  size_t samples = 0;     ///< Checks included.
  size_t remembered = 0;  ///< Configs that were known from earlier runs.
  size_t repeated = 0;    ///< Configs that the search took up again.

  double sample_seconds() const { return measuring_seconds / std::max(static_cast<double>(samples), 1.0); }
};

/// Everything needed to resume a search.
struct SearchState {
  Config best;  ///< It has passed its check.
  History history{};
  std::optional<Config> stored{};    ///< What the profile holds for the problem, if it works and is not the default.
  bool exhausted = false;            ///< Every legal config has been tried.
  std::optional<bool> repeatable{};  ///< Whether a config had the very same cost twice, if that was tried.
  std::optional<Conditions> disturbance{};  ///< The last for which samples were thrown away.
  Spent spent{};
  std::set<Config> unmeasured{};  ///< The configs of the history that only earlier runs have measured.

  /// Whether the history has this run's own result for the config.
  bool measured(const Config& config) const { return history.contains(config) && !unmeasured.contains(config); }

  /// Enters a result of this run.
  void note(const Evaluation& evaluation) {
    history.note(evaluation);
    unmeasured.erase(evaluation.config);
  }
};

struct SearchControl {
  /// When to stop, on the sampler's clock, given the best config so far.
  std::function<double(const Config& best)> deadline{};
  /// Called with each config's result once it is known, and again if the config fails later.
  std::function<void(const Evaluation& evaluation, const SearchState& state)> on_evaluation{};
  size_t most_configs = SIZE_MAX;  ///< Not counting those that are only remembered.
  /// Called with a config before its first sample and its first check, and with null when that has killed nothing.
  std::function<void(const Config* config)> on_running{};
  Builder* builder = nullptr;  ///< For a kernel whose configs are built ahead of their samples.
  bool in_process = false;     ///< As in SamplingRules. A build that runs alone then counts as running too.
  /// The configs of the history that deserve another measurement, in order; or only those that have waited long.
  std::function<std::vector<Config>(bool overdue)> doubted = [](bool /*overdue*/) { return std::vector<Config>(); };
};

/// The inputs and state that race() and screen() share.
struct Search {
  Sampler& sampler;
  SearchSpace& space;
  SearchControl& control;
  std::mt19937_64& random;
  SearchState& state;

  bool time_left() const { return sampler.now() < control.deadline(state.best); }
  size_t configs_left() const {
    const size_t tried = state.history.size() - state.spent.remembered + state.spent.repeated;
    return control.most_configs - std::min(control.most_configs, tried);
  }

  /// Adds the evaluation to the history, and passes it to the proposer and to on_evaluation.
  void record(ConfigProposer& proposer, const Evaluation& evaluation) const;
};

/// A user's default may be no more than each knob's first value, and may fail. This tries configs until one works, and
/// makes that the space's default. Throws Error if none does.
void find_working_default(const Search& search);

// Both of these go on from the state until the deadline, or until nothing is left to try. A failure of the default is
// thrown; any other failure drops only that candidate.

/// For cheap samples: times a few challengers at a time against the best so far, in shared rounds.
void race(const Search& search);

/// For costly samples: takes one of each config, and at the end times the best few in shared rounds.
void screen(const Search& search);

}  // namespace tftune
