#include "tune/search/resume.hpp"

#include <cmath>

#include "problem/json.hpp"
#include "profile/lookup.hpp"
#include "profile/position.hpp"
#include "tftune/error.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

constexpr size_t most_neighbours = 4;

// What it counts that a neighbour differs in these, in doublings of one dimension.
constexpr double other_version_octaves = 0.5;
constexpr double other_attributes_octaves = 2;
constexpr double other_device_octaves = 3;
constexpr double other_dimensions_octaves = 8;

/// A shared machine's speed drifts by up to 40% between runs, and one sample is off by up to a quarter besides.
constexpr double most_drift = 1.5;
constexpr double most_scatter = 0.25;

/// Costs that a count or a model gives repeat but for rounding.
constexpr double exact_scatter = 1e-6;

/// After two runs, and four times as many for each further failure. Only runs that end count, so a search that is
/// started again and again gets past any number of configs that kill the process.
bool is_overdue(const Standing& standing) {
  return standing.age >= int64_t{2} << (2 * std::clamp<int64_t>(standing.failures - 1, 0, 4));
}

bool is_fatal(const Evaluation& one) { return one.reason == fatal_once || one.reason == fatal_twice; }

Recollection with_running_blamed(Recollection known) {
  if (!known.running) return known;
  const Config& config = *known.running;
  const bool again = known.history.contains(config) && is_fatal(known.history.at(config));
  known.note({.config = config, .fault = Fault::run, .reason = std::string(again ? fatal_twice : fatal_once)},
             {.failures = again ? known.standings.at(config).failures + 1 : 1});
  return known;
}

std::string voucher_of(const Tunable& tunable) { return tunable.history_key().value_or(HistoryKey()).voucher; }

bool has_knobs_of(const SearchSpace& space, const Config& config) {
  return std::ranges::equal(config, space.defaults, {}, &Config::value_type::first, &Config::value_type::first);
}

bool lies_in(const SearchSpace& space, const Config& config) {
  const auto is_listed = [&](const Knob& knob) { return std::ranges::count(knob.values, config.at(knob.name)) > 0; };
  return has_knobs_of(space, config) && std::ranges::all_of(space.knobs, is_listed) && space.legal(config);
}

struct Drift {
  double factor;
  Evaluation first, best;  ///< As they are now. Both have passed their checks.
};

/// How costs have drifted since; nothing if the two have changed in any other way.
std::optional<Drift> drift_of(const Search& search, const Evaluation& first, const Evaluation& best) {
  const auto near = [](double one, double other, double scatter) {
    return std::abs(one - other) <= scatter * std::max(std::abs(one), std::abs(other));
  };
  Sampler& sampler = search.sampler;
  if (Builder* const builder = search.control.builder) {
    builder->start(first.config);
    builder->start(best.config);
  }
  try {
    for (int attempt = 0; attempt < 2; ++attempt) {
      const double first_now = sampler.sample(first.config, usual_sample_seconds);
      const double best_now = &best == &first ? first_now : sampler.sample(best.config, usual_sample_seconds);
      const double drift = first.cost > 0 ? std::clamp(first_now / first.cost, 1 / most_drift, most_drift) : 1;
      const double scatter = near(first_now, first.cost, exact_scatter) ? exact_scatter : most_scatter;
      if (!near(first_now, drift * first.cost, most_scatter) || !near(best_now, drift * best.cost, scatter)) continue;
      sampler.check(first.config);
      if (&best != &first) sampler.check(best.config);
      return Drift{drift, {first.config, first_now}, {best.config, best_now}};
    }
  } catch (const CandidateFailure&) {
    return std::nullopt;
  }
  return std::nullopt;
}

/// The same for the config that a winner must beat and the best one, among those of the history that the space has.
std::optional<Drift> drift_of(const Search& search, const History& history) {
  SearchSpace& space = search.space;
  std::vector<Evaluation> earlier = history.all();
  std::erase_if(earlier, [&](const Evaluation& one) { return !lies_in(space, one.config); });
  std::vector<Evaluation> working = earlier;
  std::erase_if(working, [](const Evaluation& one) { return one.fault != Fault::none; });
  if (working.empty()) return std::nullopt;
  const auto best = std::ranges::min_element(working, {}, &Evaluation::cost);
  auto first = std::ranges::find(working, space.defaults, &Evaluation::config);
  if (first == working.end()) first = history.failed(space.defaults) ? working.begin() : best;
  std::optional<Drift> drift = drift_of(search, *first, *best);
  if (!drift) space.neighbours.insert(space.neighbours.begin(), earlier);
  space.neighbours.resize(std::min(space.neighbours.size(), most_neighbours));
  return drift;
}

/// Between the headers of two logs.
double octaves_between(const Json& one, const Json& other) {
  Problem first = problem_from(object_at(one, "problem"));
  Problem second = problem_from(object_at(other, "problem"));
  double octaves = std::abs(std::log2(static_cast<double>(first.threads) / second.threads));
  if (text_at(one, "version") != text_at(other, "version")) octaves += other_version_octaves;
  if (text_at(one, "hardware") != text_at(other, "hardware")) octaves += other_device_octaves;
  if (first.attributes != second.attributes || first.cache != second.cache) octaves += other_attributes_octaves;
  first.attributes = second.attributes;
  const Position from = position_of(first);
  const Position to = position_of(second);
  if (from.kind != to.kind) return octaves + other_dimensions_octaves;
  for (size_t axis = 0; axis < from.octaves.size(); ++axis) octaves += std::abs(from.octaves[axis] - to.octaves[axis]);
  return octaves;
}

/// From what the folder's logs hold for other versions, shapes and devices, the most alike first.
void start_from_neighbours(SearchSpace& space, const std::filesystem::path& folder, const Json& header) {
  std::set<std::pair<double, std::filesystem::path>> nearest;
  std::error_code gone;
  for (const auto& file : std::filesystem::directory_iterator(folder, gone)) {
    try {
      const double octaves = octaves_between(header, parse_json(SearchLog::header_of(file)));
      if (octaves > 0) nearest.emplace(octaves, file);
    } catch (const Error&) {
      continue;  // It is torn, or another release wrote it.
    }
    if (nearest.size() > most_neighbours) nearest.erase(std::prev(nearest.end()));
  }
  for (const auto& [octaves, file] : nearest) {
    std::vector<Evaluation> tried = SearchLog::read(file)[0].history.all();
    std::erase_if(tried, [&](const Evaluation& one) { return !has_knobs_of(space, one.config); });
    if (!tried.empty()) space.neighbours.push_back(std::move(tried));
  }
}

}  // namespace

/// Without a cache, the log has no file. The neighbours come first, since the file may be one, of another version.
SearchLog SearchMemory::open_log(const Machine& machine, const Problem& problem, bool fresh) {
  const HistoryKey key = tunable_.history_key().value_or(HistoryKey());
  Json header{{"problem", problem_json(problem)}, {"hardware", to_string(identity_of(hardware_of(machine, problem)))}};
  header["problem"].erase("device");  // Cards of one model share their history.
  header["problem"]["attributes"].erase(key.idle_attribute);
  const std::string name = hashed_name(dump(header));
  header["version"] = key.version + " " + driver_of(machine, problem);
  const std::filesystem::path histories = cache_folder("history");
  if (histories.empty()) return {{}, header};
  const int64_t limit_bytes = cache_limit_bytes();
  const std::filesystem::path folder = histories / hashed_name(problem.op + '\n' + key.owner);
  const bool is_new = !std::filesystem::exists(folder);
  try {
    folder_lock_ = lock_entry(folder);
  } catch (const Error&) {
    return {{}, header};
  }
  if (is_new) trim_cache(histories, limit_bytes);
  if (!fresh) start_from_neighbours(search_.space, folder, header);
  return {folder / name, header};
}

SearchMemory::SearchMemory(const Tunable& tunable, const Machine& machine, const Problem& problem, const Search& search,
                           bool fresh)
    : tunable_(tunable), search_(search), log_(open_log(machine, problem, fresh)) {
  const Recollection earlier = fresh ? Recollection() : with_running_blamed(log_.recall(0));
  log_.rewrite(earlier);
  SearchControl& control = search.control;
  control.in_process = tunable.sampling_rules().in_process;
  if (control.in_process) control.on_running = [this](const Config* config) { log_.running(0, config); };
  resume(earlier);
  log_.rewrite(resumed_);
  control.doubted = [this](bool overdue) { return doubted(overdue); };
  control.on_evaluation = [this, report = control.on_evaluation](const Evaluation& one, const SearchState& now) {
    log_.tried(0, one, reported_[one.config] = standing_of(one), now.best);
    if (report) report(one, now);
  };
}

void SearchMemory::resume(const Recollection& earlier) {
  SearchState& state = search_.state;
  const std::optional<Drift> drift = drift_of(search_, earlier.history);
  for (Evaluation one : earlier.history.all()) {
    if (!drift && !is_fatal(one)) continue;
    const Standing& standing = earlier.standings.at(one.config);
    one.cost *= drift ? drift->factor : 1;
    resumed_.note(one, standing);
    if (!lies_in(search_.space, one.config) || state.history.contains(one.config)) continue;
    // Without a history that holds, or for the default, a failure is looked into at once.
    const bool urgent = one.fault != Fault::none && (!drift || one.config == search_.space.defaults);
    if (urgent && (!is_fatal(one) || is_overdue(standing))) continue;
    state.history.note(one);
    state.unmeasured.insert(one.config);
    ++state.spent.remembered;
  }
  if (!drift) return;
  for (const Evaluation& one : {drift->first, drift->best}) {
    state.note(one);
    resumed_.note(one, standing_of(one));
  }
  if (state.best.empty()) state.best = drift->best.config;
}

/// For a result of this run.
Standing SearchMemory::standing_of(const Evaluation& evaluation) const {
  const auto earlier = resumed_.standings.find(evaluation.config);
  const int64_t failures = earlier == resumed_.standings.end() ? 1 : earlier->second.failures + 1;
  return {.voucher = voucher_of(tunable_), .failures = evaluation.fault == Fault::none ? 0 : failures};
}

/// A failure may have been the machine's or the check's, so no hash vouches for it.
std::vector<Config> SearchMemory::doubted(bool overdue) const {
  const std::string voucher = voucher_of(tunable_);
  std::multimap<std::pair<int64_t, double>, Config> oldest_first;
  for (const Config& config : search_.state.unmeasured) {
    if (!resumed_.history.contains(config)) continue;
    const Evaluation& one = resumed_.history.at(config);
    const Standing& standing = resumed_.standings.at(config);
    const bool vouched = one.fault == Fault::none && !voucher.empty() && standing.voucher == voucher;
    if (!vouched && (is_overdue(standing) || !(overdue || is_fatal(one))))
      oldest_first.emplace(std::pair(-standing.age, one.cost), config);
  }
  for (const auto& [config, standing] : reported_) {
    if (standing.voucher != voucher) oldest_first.emplace(std::pair(0, search_.state.history.cost(config)), config);
  }
  std::vector<Config> configs;
  for (const auto& [rank, config] : oldest_first) configs.push_back(config);
  return configs;
}

void SearchMemory::close(bool disturbed) {
  Recollection known = resumed_;
  for (auto& [config, standing] : known.standings) ++standing.age;
  // The finals and the confirmation revise some evaluations.
  for (const Evaluation& one : search_.state.history.all()) {
    if (disturbed || !search_.state.measured(one.config)) continue;
    Standing standing = standing_of(one);
    if (reported_.contains(one.config)) standing.voucher = reported_.at(one.config).voucher;
    known.note(one, standing);
  }
  log_.rewrite(known);
}

}  // namespace tftune
