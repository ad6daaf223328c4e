#include "tune/search/sequence.hpp"

#include "profile/store.hpp"
#include "tune/search/candidates.hpp"
#include "tune/search/resume.hpp"
#include "tune/search/tracked_sampler.hpp"

namespace tftune {
namespace {

/// The config that the profile has for the problem itself, if it is not the default and still passes its check.
std::optional<Config> working_stored_config(const Search& search, const Choice& choice) {
  if (choice.source != Source::exact || choice.config == search.space.defaults) return std::nullopt;
  const History& history = search.state.history;
  if (history.failed(choice.config) && history.at(choice.config).reason == fatal_twice) return std::nullopt;
  for (int failures = 1;; ++failures) {
    try {
      search.sampler.check(choice.config);
      // An earlier run may have been killed while it timed this config, and then blamed it.
      if (history.failed(choice.config))
        search.state.note({choice.config, search.sampler.sample(choice.config, usual_sample_seconds)});
      return choice.config;
    } catch (const CandidateFailure& failure) {
      if (may_try_again(failure, failures)) continue;
      search.state.note(failure.evaluation());
      return std::nullopt;
    }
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

TunedProfile::TunedProfile(std::filesystem::path file, const Machine& machine, bool fresh)
    : file_(std::move(file)), machine_(machine), fresh_(fresh) {
  if (file_.empty()) return;
  earlier_ = read_to_update(
      file_, [cpu = hardware_of(machine.cpu)](const Hardware& stored) { return may_serve(stored, cpu); });
}

std::optional<Entry> TunedProfile::tune(const Tunable& tunable, const Problem& problem, Sampler& sampler,
                                        Budget& budget, SearchControl control, std::mt19937_64& random,
                                        SearchState& state) const {
  SearchSpace space = search_space(tunable, machine_, problem);
  control.deadline = [&](const Config& /*best*/) { return budget.end(); };
  TrackedSampler tracked(sampler, control, state);
  const Search search{tracked, space, control, random, state};
  const Choice stored = look_up(earlier_, machine_, tunable.op(), problem).choice;
  for (const Profile* known : {&added_, &earlier_}) {
    if (const auto guess = nearest_config(*known, machine_, tunable.op(), problem); guess && *guess != space.defaults)
      space.seeds.insert(space.seeds.begin(), *guess);
  }
  if (!tunable.history_key()) return search_and_confirm(tunable, problem, search, budget, stored);

  SearchMemory memory(tunable, machine_, problem, search, fresh_);
  std::optional<Entry> entry = search_and_confirm(tunable, problem, search, budget, stored);
  memory.close(entry && sampler.doubts(entry->evidence.conditions));
  return entry;
}

std::optional<Entry> TunedProfile::search_and_confirm(const Tunable& tunable, const Problem& problem,
                                                      const Search& search, Budget& budget,
                                                      const Choice& stored) const {
  const auto& [sampler, space, control, random, state] = search;
  start_first_builds(search);
  state.stored = working_stored_config(search, stored);
  if (!state.stored) state.stored = tunable.incumbent();
  const Config declared_default = space.defaults;
  const double sample_seconds = tunable.try_default(search);
  if (state.best.empty() || !space.legal(state.best) || state.history.failed(state.best)) {
    state.best = state.stored.value_or(space.defaults);
  }
  // The best of earlier runs may have won only because one of these two failed then.
  for (const Config& rival : {space.defaults, state.stored.value_or(space.defaults)}) {
    if (state.spent.remembered > 0 && state.measured(rival) && state.measured(state.best) &&
        !state.history.failed(rival) && state.history.cost(rival) < state.history.cost(state.best))
      state.best = rival;
  }
  if (!budget.explore(search, sample_seconds)) return std::nullopt;

  const auto times = budget.confirmation(search);
  Confirmed verdict = times ? confirm_surviving(sampler, finalists_of(search), *times, random, state.history)
                            : unconfirmed(finalists_of(search), state.history);
  if (space.defaults != declared_default) verdict.evidence.baseline = space.defaults;
  tunable.annotate(machine_, problem, sampler, verdict.evidence);
  return Entry{problem, verdict.config, tunable.op().spec().revision, driver_of(machine_, problem), verdict.evidence};
}

void TunedProfile::add(const Entry& entry) {
  const Hardware hardware = hardware_of(machine_, entry.problem);
  auto section = std::ranges::find(added_.sections, hardware, &Section::hardware);
  if (section == added_.sections.end()) section = added_.sections.insert(section, {hardware, {}});
  std::erase_if(section->entries, [&](const Entry& other) { return other.problem == entry.problem; });
  section->entries.push_back(entry);
  *section = Section(hardware, std::move(section->entries));
}

const Entry* TunedProfile::earlier_entry(const Tunable& tunable, const Problem& problem) const {
  const Lookup found = look_up(earlier_, machine_, tunable.op(), problem);
  const bool own =
      found.choice.source == Source::exact && match(*found.hardware, hardware_of(machine_, problem)) == Match::exact;
  return own ? found.entry : nullptr;
}

void TunedProfile::store() const {
  if (!file_.empty() && !added_.sections.empty()) tftune::store(file_, added_);
}

}  // namespace tftune
