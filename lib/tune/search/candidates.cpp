#include "tune/search/candidates.hpp"

namespace tftune {
namespace {

/// What a built config takes, on average: a sample or two, and now and then a check.
constexpr double samples_for_each = 3;

/// A large space never runs out of new configs, so one proposal in this many goes to a doubted one that is overdue.
constexpr size_t proposals_for_each_repeat = 5;

}  // namespace

std::vector<Config> Candidates::doubted(bool overdue) const {
  std::vector<Config> configs = search_.control.doubted(overdue);
  std::erase_if(configs, [&](const Config& one) { return one == search_.state.best || repeated_.contains(one); });
  return configs;
}

std::optional<Config> Candidates::repeat(bool overdue) {
  const std::vector<Config> configs = doubted(overdue);
  if (configs.empty()) return std::nullopt;
  return *repeated_.insert(configs.front()).first;
}

std::optional<Config> Candidates::propose() {
  if (!none_new_) {
    std::optional<Config> config = ++proposals_ % proposals_for_each_repeat == 0 ? repeat(true) : std::nullopt;
    if (!config) config = proposer.next();
    if (config) return config;
    none_new_ = true;
  }
  return repeat(false);
}

bool Candidates::at_most_left(size_t count) {
  if (count < held_.size() || !proposer.at_most_left(count - held_.size())) return false;
  return !proposer.at_most_left(0) || held_.size() + doubted(false).size() <= count;
}

/// What is left after the configs in hand have had their samples, so that one slow build does not waste the others.
double Candidates::time_to_build(double kept) const {
  const double sample_seconds = search_.state.spent.sample_seconds();
  const double sampling = search_.sampler.on_clock(samples_for_each * held_.size() * sample_seconds);
  return search_.control.deadline(search_.state.best) - search_.sampler.now() - kept - sampling;
}

/// The seeds whose builds were started along with the default's. One whose build was abandoned since is passed over.
void Candidates::take_first_builds() {
  Builder& builder = *search_.control.builder;
  const auto waits = [&](const Config& seed) {
    return !search_.state.history.contains(seed) && std::ranges::count(held_, seed) == 0 && builder.started(seed);
  };
  while (std::ranges::any_of(search_.space.seeds, waits)) {
    const auto config = proposer.next();
    if (!config) return;
    if (builder.started(*config)) held_.push_back(*config);
  }
}

void Candidates::start_builds(size_t wanted, double kept) {
  Builder& builder = *search_.control.builder;
  if (std::exchange(first_, false) && builder.options().jobs > 1) take_first_builds();
  if (!held_.empty() && !builder.options().beside_samples) return;
  // A late build holds no sample up if it runs beside them, so it starts while a quick one would still end in time.
  const double needed = builder.usual_seconds() / (builder.options().beside_samples ? 2 : 1);
  while (held_.size() < std::min(builder.options().jobs, wanted) &&
         time_to_build(kept) > search_.sampler.on_clock(needed)) {
    const auto config = propose();
    if (!config) return;
    builder.start(held_.emplace_back(*config));
  }
}

std::optional<Config> Candidates::take_built() {
  Builder& builder = *search_.control.builder;
  const auto built = std::ranges::find_if(held_, [&](const Config& config) { return builder.ready(config); });
  if (built == held_.end()) return std::nullopt;
  Config config = std::move(*built);
  held_.erase(built);
  return config;
}

std::optional<Config> Candidates::next_if_built(size_t wanted) {
  if (search_.control.builder == nullptr) return propose();
  if (search_.control.builder->options().beside_samples) start_builds(wanted, 0);
  return take_built();
}

std::optional<Config> Candidates::next(size_t wanted, double kept) {
  Builder* const builder = search_.control.builder;
  if (builder == nullptr) return propose();
  start_builds(wanted, kept);
  const Stopwatch watch(search_.state.spent.building_seconds);
  while (!held_.empty()) {
    if (auto config = take_built()) return config;
    if (time_to_build(kept) > 0) {
      builder->wait();
      continue;
    }
    if (builder->options().beside_samples) break;
    builder->abandon();
    std::erase_if(held_, [&](const Config& config) { return !builder->started(config); });
  }
  return std::nullopt;
}

void start_first_builds(const Search& search) {
  Builder* const builder = search.control.builder;
  if (builder == nullptr || builder->options().jobs == 1) return;
  const SearchSpace space = search.space;
  ConfigProposer proposer(space, search.state.history.all(), search.random);
  for (size_t job = 0; job < builder->options().jobs; ++job) {
    if (const auto config = proposer.next()) builder->start(search.space.seeds.emplace_back(*config));
  }
}

}  // namespace tftune
