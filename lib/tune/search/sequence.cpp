#include "tune/search/sequence.hpp"

#include "profile/lookup.hpp"
#include "profile/store.hpp"

namespace tftune {
namespace {

/// Makes the config that the profile has for the problem, or for its nearest neighbour, the first seed. Returns it if
/// it is the problem's own, is not the default, and still passes its check.
std::optional<Config> warm_start(const Search& search, const Choice& choice) {
  if (choice.source == Source::built_in || choice.config == search.space.defaults) return std::nullopt;
  search.space.seeds.insert(search.space.seeds.begin(), choice.config);
  if (choice.source != Source::exact || search.state.history.failed(choice.config)) return std::nullopt;
  try {
    search.sampler.check(choice.config);
    return choice.config;
  } catch (const CandidateFailure& failure) {
    search.state.history.note(failure.evaluation());
    return std::nullopt;
  }
}

Finalists finalists_of(const Search& search) {
  const SearchState& state = search.state;
  Finalists finalists{search.space.defaults, state.stored, state.best};
  if (state.history.contains(state.best) && state.history.cost(state.best) <= 0) {
    finalists.cost_scale =
        std::max({std::abs(state.history.cost(finalists.defaults)), -state.history.cost(state.best), 1e-100});
  }
  return finalists;
}

}  // namespace

TunedProfile::TunedProfile(std::filesystem::path file, const Machine& machine)
    : file_(std::move(file)), machine_(machine) {
  if (file_.empty()) return;
  present_ = read_to_update(
      file_, [cpu = hardware_of(machine.cpu)](const Hardware& stored) { return may_serve(stored, cpu); });
}

std::optional<Entry> TunedProfile::tune(const Tunable& tunable, const Problem& problem, Sampler& sampler,
                                        Budget& budget, SearchControl control, std::mt19937_64& random,
                                        SearchState& state) const {
  SearchSpace space = search_space(tunable, machine_, problem);
  control.deadline = [&](const Config& /*best*/) { return budget.end(); };
  const Search search{sampler, space, control, random, state};
  state.stored = warm_start(search, look_up(present_, machine_, tunable.op(), problem).choice);
  const double sample_seconds = tunable.try_default(search);
  if (state.best.empty() || !space.legal(state.best) || state.history.failed(state.best)) {
    state.best = state.stored.value_or(space.defaults);
  }
  if (!budget.explore(search, sample_seconds)) return std::nullopt;

  const auto times = budget.confirmation(search);
  Confirmed verdict = times ? confirm_surviving(sampler, finalists_of(search), *times, random, state.history)
                            : unconfirmed(finalists_of(search), state.history);
  tunable.annotate(machine_, problem, sampler, verdict.evidence);
  return Entry{problem, verdict.config, tunable.op().spec().revision, driver_of(machine_, problem), verdict.evidence};
}

void TunedProfile::store(const std::vector<Entry>& entries) const {
  std::map<Hardware, std::vector<Entry>> by_device;
  for (const Entry& entry : entries) by_device[hardware_of(machine_, entry.problem)].push_back(entry);
  Profile additions;
  for (auto& [hardware, own] : by_device) additions.sections.push_back({hardware, std::move(own)});
  if (!file_.empty() && !entries.empty()) tftune::store(file_, additions);
}

}  // namespace tftune
