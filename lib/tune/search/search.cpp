#include "tune/search/search.hpp"

#include "base/fail.hpp"

namespace tftune {
namespace {

/// So many failures with no success mean that the kernel is broken, not its configs.
constexpr size_t most_failures_at_first = 200;

}  // namespace

SearchSpace search_space(const Tunable& tunable, const Machine& machine, const Problem& problem) {
  const Config defaults = tunable.op().default_config(machine, problem);
  SearchSpace space{.defaults = defaults,
                    .knobs = tunable.space(machine, problem),
                    .seeds = tunable.seeds(machine, problem),
                    .legal = [&tunable, &machine, problem, defaults](const Config& config) {
                      return tunable.allows(machine, problem, defaults, config);
                    }};
  for (Config& seed : space.seeds) seed.insert(space.defaults.begin(), space.defaults.end());
  return space;
}

std::vector<Config> neighbours(const SearchSpace& space, const Config& centre) {
  std::vector<Config> configs;
  for (const Knob& knob : space.knobs) {
    for (const auto& value : knob.values) {
      Config config = centre;
      config[knob.name] = value;
      if (config != centre && space.legal(config)) configs.push_back(std::move(config));
    }
  }
  return configs;
}

void Search::record(ConfigProposer& proposer, const Evaluation& evaluation) const {
  state.spent.repeated += state.unmeasured.count(evaluation.config);
  state.note(evaluation);
  proposer.tell(evaluation);
  if (control.on_evaluation) control.on_evaluation(evaluation, state);
}

void find_working_default(const Search& search) {
  const History& history = search.state.history;
  const std::vector<Evaluation>& tried = history.all();
  const auto settled = [&] {
    Config& defaults = search.space.defaults;
    if (history.contains(defaults) && !history.failed(defaults)) return true;
    if (!history.contains(defaults) && search.space.legal(defaults)) return false;
    const auto works = std::ranges::find_if(
        tried, [&](const Evaluation& one) { return one.fault == Fault::none && search.state.measured(one.config); });
    if (works != tried.end()) defaults = works->config;
    return works != tried.end();
  };
  if (settled()) return;
  ConfigProposer proposer(search.space, tried, search.random);
  for (size_t failures = 0, attempts = 0;
       failures < most_failures_at_first && (attempts == 0 || (search.time_left() && search.configs_left() > 0));
       ++attempts) {
    const auto config = proposer.next();
    if (!config) break;
    try {
      const double cost = search.sampler.sample(*config, usual_sample_seconds);
      search.sampler.check(*config);
      search.space.defaults = *config;
      if (search.state.best.empty()) search.state.best = *config;
      return search.record(proposer, {*config, cost});
    } catch (const CandidateFailure& failure) {
      failures += failure.fault == Fault::illegal ? 0 : 1;
      search.record(proposer, failure.evaluation());
      if (settled()) return;
    }
  }
  if (tried.empty()) reject("found no config that keeps the constraint");
  const std::vector<Evaluation> failures = search.state.history.failures();
  const Evaluation& shown = failures.empty() ? tried[0] : failures[0];
  reject("no config works, of {} tried; {}: {}", tried.size(), to_string(shown.config), shown.reason);
}

}  // namespace tftune
