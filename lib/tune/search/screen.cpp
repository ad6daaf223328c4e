#include <cmath>

#include "tune/measure/statistics.hpp"
#include "tune/search/candidates.hpp"

namespace tftune {
namespace {

/// The share of the samples that is kept for the finals, unless costs turn out to have no noise.
constexpr double finals_share = 0.15;

constexpr size_t most_finalists = 8;

/// The samples needed to narrow that many finalists to one: two rounds, then one more after each elimination.
constexpr double finals_samples(size_t finalists) { return static_cast<double>(finalists * (finalists + 3)) / 2 - 1; }

class Screening : Search {
 public:
  explicit Screening(const Search& search) : Search(search) {}

  void run() {
    if (!state.measured(state.best)) evaluate(state.best);
    explore(finals_share);
    // An earlier run has had its finals.
    const bool all_remembered = state.spent.remembered > 0 && samples_ == 0;
    if (room() >= 1 && state.history.size() > 1 && !all_remembered) {
      if (const auto again = try_sample(state.best)) state.repeatable = *again == state.history.cost(state.best);
      state.repeatable.value_or(false) ? explore(0) : run_finals();
    }
    state.exhausted = proposer_.finished();
  }

 private:
  /// What a sample of a built config takes, on the sampler's clock; 0 before the first.
  double pace() const {
    const double building = sampler.on_clock(state.spent.building_seconds - building_before_);
    return samples_ > 0 ? std::max(sampler.now() - start_ - building, 0.0) / samples_ : 0;
  }

  /// How many more samples there is time for.
  double room() const {
    const double left = control.deadline(state.best) - sampler.now();
    return pace() > 0 ? std::floor(std::min(left / pace(), 1e15) + 1e-9) : std::ceil(left);
  }

  void note_failure(const CandidateFailure& failure) {
    if (failure.config == space.defaults) throw CandidateFailure(failure);
    if (failure.config == state.best) state.best = space.defaults;
    record(proposer_, failure.evaluation());
  }

  std::optional<double> try_sample(const Config& config) {
    try {
      ++samples_;
      return sampler.sample(config, usual_sample_seconds);
    } catch (const CandidateFailure& failure) {
      note_failure(failure);
      return std::nullopt;
    }
  }

  bool crown(const Config& config) {
    try {
      if (config != state.best) sampler.check(config);
      state.best = config;
      return true;
    } catch (const CandidateFailure& failure) {
      note_failure(failure);
      return false;
    }
  }

  void evaluate(const Config& config) {
    const auto cost = try_sample(config);
    if (!cost) return;
    const bool leads = config != state.best && *cost < state.history.cost(state.best);
    if (!leads || crown(config)) record(proposer_, {config, *cost});
  }

  /// Leaves that share of the samples unused, unless they are enough to try all the configs that are left.
  void explore(double kept_share) {
    for (double left = room(); left >= 1 && configs_left() > 0; left = room()) {
      const double kept = std::min(kept_share * (samples_ + left), finals_samples(most_finalists) + 1);
      if (left <= kept && !candidates_.at_most_left(static_cast<size_t>(left))) return;
      // Before the first sample, the room is a guess that must not hold back a batch of builds.
      const double usable = left > kept ? std::ceil(left - kept) : left;
      const size_t wanted = pace() > 0 || sampler.on_clock(1) == 0 ? static_cast<size_t>(usable) : SIZE_MAX;
      const auto config = candidates_.next(std::min(wanted, configs_left()), (left - usable) * pace());
      if (!config) return;
      evaluate(*config);
    }
  }

  struct Finalist {
    Config config;
    std::vector<double> costs{};
  };

  /// The lowest of many noisy costs is partly luck, so the best few are ranked anew on fresh samples alone.
  void run_finals() {
    std::multimap<double, const Config*> ranked;
    for (const Evaluation& one : state.history.all()) {
      if (one.fault == Fault::none && state.measured(one.config)) ranked.emplace(one.cost, &one.config);
    }
    std::vector<Finalist> finalists;
    for (const auto& [cost, config] : ranked) {
      if (finalists.size() < most_finalists && finals_samples(finalists.size() + 1) <= room())
        finalists.push_back({*config});
    }
    std::vector<Finalist> beaten;
    for (int round = 0; finalists.size() > 1 && room() >= static_cast<double>(finalists.size()); ++round) {
      std::ranges::shuffle(finalists, random);
      for (Finalist& finalist : finalists) finalist.costs.push_back(try_sample(finalist.config).value_or(NAN));
      std::erase_if(finalists, [](const Finalist& finalist) { return std::isnan(finalist.costs.back()); });
      std::ranges::sort(finalists, {}, [](const Finalist& finalist) { return median(finalist.costs); });
      if (round == 0 || finalists.size() < 2) continue;
      beaten.insert(beaten.begin(), finalists.back());
      finalists.pop_back();
    }
    finalists.insert(finalists.end(), beaten.begin(), beaten.end());
    for (const Finalist& finalist : finalists) {
      if (!finalist.costs.empty()) state.history.note({finalist.config, median(finalist.costs)});
    }
    for (const Finalist& finalist : finalists) {
      if (crown(finalist.config)) return;
    }
  }

  Candidates candidates_{*this};
  ConfigProposer& proposer_ = candidates_.proposer;
  double start_ = sampler.now();
  double building_before_ = state.spent.building_seconds;
  double samples_ = 0;
};

}  // namespace

void screen(const Search& search) { Screening(search).run(); }

}  // namespace tftune
