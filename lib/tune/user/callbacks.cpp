// The public tune(): a user's callbacks as a Tunable, and the two kinds of budget that a request can have.
#include <cmath>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "runtime/context.hpp"
#include "tune/cache/folders.hpp"
#include "tune/search/sequence.hpp"
#include "tune/user/callback_trial.hpp"
#include "tune/user/user_tunable.hpp"

namespace tftune {
namespace {

constexpr int64_t usual_evaluations = 200;

/// The calls of `measure` spent on comparing a winner with the default and the stored config.
constexpr double least_confirm_calls = 3 * least_blocks;
constexpr double most_confirm_calls = 48;

/// With `run`, confirmation takes this share of the time, within these bounds in seconds.
constexpr double confirm_share = 0.25;
constexpr double shortest_confirm = 0.1;
constexpr double longest_confirm = 2;

/// A GPU's times repeat so closely that this many samples confirm a winner. The time saved goes to more builds.
constexpr double cuda_confirm_samples = 4 * least_blocks * least_rounds;

/// How long a search with no time limit goes on while the machine is too disturbed to finish a race.
constexpr double longest_stall_seconds = 20;

class CallbackTunable final : public UserTunable {
 public:
  CallbackTunable(const UserKernel& kernel, const TuneRequest& request)
      : UserTunable(kernel, request.shape, request.check != nullptr), request_(request) {}

  std::unique_ptr<Trial> open(const Context& /*context*/, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<CallbackTrial>(request_, problem);
  }

  SamplingRules sampling_rules() const override { return {.in_process = true}; }

  /// A name says little of what callbacks do, so only runs that write to the same profile share a history.
  std::optional<HistoryKey> history_key() const override {
    if (request_.output.empty()) return std::nullopt;
    const std::string hash = request_.source_hash.empty() ? "" : hashed_name(request_.source_hash);
    return HistoryKey{
        real_target(request_.output).lexically_normal(),
        fmt::format("{} {}", request_.run ? "run" : "measure", hash.empty() ? std::to_string(spec().revision) : hash),
        hash,
        // Triton's entries for one source may differ in no more than the list of configs that they chose from.
        hash.empty() ? "" : "configs"};
  }

  double try_default(const Search& search) const override {
    find_working_default(search);
    if (request_.run && search.state.best == search.space.defaults)
      search.state.best = search.state.stored.value_or(search.space.defaults);
    return 0;  // Neither of the budgets below uses the sample time.
  }

 private:
  const TuneRequest& request_;
};

double most_evaluations(const TuneRequest& request) {
  if (request.max_evaluations > 0) return std::min(static_cast<double>(request.max_evaluations), 1e15);
  return request.budget_seconds > 0 ? 1e15 : usual_evaluations;
}

double most_seconds(const TuneRequest& request) { return request.budget_seconds > 0 ? request.budget_seconds : 1e15; }

/// For `run`, which tftune times.
class TimeBudget final : public Budget {
 public:
  explicit TimeBudget(const TuneRequest& request) : request_(request) {}

  double end() override { return started_ + most_seconds(request_); }

  bool explore(const Search& search, double /*sample_seconds*/) override {
    // Without a time limit, a search that throws disturbed rounds away might never end.
    const double patience = request_.budget_seconds > 0 ? HUGE_VAL : longest_stall_seconds;
    search.control.deadline = [=, this, &state = search.state](const Config& /*best*/) {
      if (!state.disturbance || std::exchange(tried_, state.history.size()) != state.history.size())
        progressed_ = steady_seconds();
      return std::min(end() - confirm_seconds(request_.budget_seconds, state), progressed_ + patience);
    };
    race(search);
    return true;
  }

  std::optional<ConfirmTimes> confirmation(const Search& search) override {
    const double seconds = std::max(confirm_seconds(steady_seconds() - started_, search.state), shortest_confirm);
    return ConfirmTimes{.deadline = std::min(end(), steady_seconds() + seconds),
                        .refresh_seconds = 0,
                        .retry_until = request_.budget_seconds > 0 ? end() : steady_seconds() + 2 * longest_confirm};
  }

 private:
  double confirm_seconds(double search_seconds, const SearchState& state) const {
    const double seconds = std::min(confirm_share * search_seconds, longest_confirm);
    return is_cuda(request_.device) ? std::min(seconds, cuda_confirm_samples * state.spent.sample_seconds()) : seconds;
  }

  const TuneRequest& request_;
  double started_ = steady_seconds();
  double progressed_ = started_;
  size_t tried_ = 0;
};

/// For `measure`. The sampler's clock counts the calls.
class CallBudget final : public Budget {
 public:
  CallBudget(const TuneRequest& request, Sampler& sampler) : request_(request), sampler_(sampler) {}

  /// A limit in seconds becomes one in calls, at the pace that they have had so far.
  double end() override {
    const double seconds_a_call = std::max(steady_seconds() - started_, 1e-9) / std::max(sampler_.now(), 1.0);
    return std::min(most_evaluations(request_), std::floor(most_seconds(request_) / seconds_a_call));
  }

  bool explore(const Search& search, double /*sample_seconds*/) override {
    const auto most = static_cast<size_t>(std::min(most_evaluations(request_), 1e4));
    const size_t remembered = search.state.spent.remembered;
    const size_t settled = remembered - std::min(remembered, search.control.doubted(false).size());
    const bool all_fit = ConfigProposer(search.space, {}, search.random).at_most_left(most + settled);
    search.control.deadline = [this, all_fit, &state = search.state](const Config& /*best*/) {
      const bool confirms = stores_ && !state.repeatable.value_or(false);
      return end() - (confirms && !all_fit && end() >= 2 * least_confirm_calls ? least_confirm_calls : 0);
    };
    screen(search);
    return true;
  }

  std::optional<ConfirmTimes> confirmation(const Search& search) override {
    if (!needs_confirming(search)) return std::nullopt;
    return ConfirmTimes{
        .deadline = std::min(end(), sampler_.now() + most_confirm_calls), .refresh_seconds = 1, .rounds = 1};
  }

 private:
  /// Costs without noise need no confirming. A result that is not stored is confirmed only if the budget has room.
  bool needs_confirming(const Search& search) {
    SearchState& state = search.state;
    if (state.best == search.space.defaults && !state.stored) return false;
    if (state.stored && !state.measured(*state.stored)) return true;
    if (!state.repeatable && stores_) {
      try {
        state.repeatable = search.sampler.sample(state.best, usual_sample_seconds) == state.history.cost(state.best);
      } catch (const CandidateFailure&) {
        return true;
      }
    }
    return !state.repeatable.value_or(false) && (stores_ || end() - sampler_.now() >= least_confirm_calls);
  }

  const TuneRequest& request_;
  Sampler& sampler_;
  bool stores_ = !request_.output.empty();
  double started_ = steady_seconds();
};

void check_request(const UserKernel& kernel, const TuneRequest& request) {
  if (kernel.knobs.empty()) reject("there are no knobs to tune");
  if (!request.measure == !request.run) reject("give exactly one of measure and run");
  if (request.max_evaluations < 0) reject("max_evaluations must not be negative; got {}", request.max_evaluations);
  if (!(request.budget_seconds >= 0) || std::isinf(request.budget_seconds))
    reject("the budget must be a finite time, and not negative; got {}", request.budget_seconds);
  if (request.jobs < 1 || request.jobs > most_jobs)
    reject("jobs must be from 1 to {}; got {}", most_jobs, request.jobs);
  if (request.jobs > 1 && !request.build)
    reject("jobs says how many calls of build run at once, and there is no build");
  if ((request.cache == CacheState::cold || request.stream != nullptr) && !(request.run && is_cuda(request.device)))
    reject("a cold cache and a stream are for a `run` that is timed on a device cuda:N");
}

}  // namespace

TuneReport tune(const UserKernel& kernel, const TuneRequest& request) {
  const CallbackTunable tunable(kernel, request);
  const Context context({.use_profile = false, .threads = request.threads});
  in_context(tunable.spec().name, [&] { check_request(kernel, request); });
  const Problem problem = profile_of(context)
                              .choose(tunable, tunable.problem(request.shape, request.device), {.cache = request.cache})
                              .problem;
  TunedProfile profile(request.output, devices_of(context).machine_for(problem), request.fresh);

  const bool timed = request.run != nullptr;
  TrialSampler sampler(tunable.open(context, problem, {}), problem.threads, !timed);
  sampler.under_load = request.under_load || under_load_by_environment();
  TimeBudget seconds(request);
  CallBudget calls(request, sampler);
  SearchControl control{.most_configs = timed ? static_cast<size_t>(most_evaluations(request)) : SIZE_MAX};
  auto& trial = static_cast<CallbackTrial&>(sampler.trial());
  Builder builder(
      {.build = [&](const Config& config, size_t /*slot*/, const auto& /*unwanted*/) { trial.build(config); },
       .jobs = static_cast<size_t>(std::min<double>(request.jobs, most_evaluations(request))),
       .beside_samples = request.jobs > 1 && trial.timed_by_device()});
  if (request.build) control.builder = &builder;
  if (request.on_evaluation) {
    control.on_evaluation = [&](const Evaluation& one, const SearchState& /*state*/) { request.on_evaluation(one); };
  }
  std::mt19937_64 random(request.seed);
  SearchState state;
  try {
    const Entry entry =
        *profile.tune(tunable, problem, sampler, timed ? static_cast<Budget&>(seconds) : calls, control, random, state);
    // A search that lost all its rounds to the load has found nothing, however quiet the moment of confirming was.
    const auto conditions =
        state.history.size() <= 1 && state.disturbance ? state.disturbance : entry.evidence.conditions;
    if (!sampler.doubts(conditions)) profile.add(entry);
    profile.store();
    return {entry.config,
            entry.evidence.tuned_ns,
            entry.evidence.default_ns,
            state.exhausted,
            timed,
            state.history.all(),
            conditions && conditions->disturbed() ? to_string(*conditions) : "",
            sampler.doubts(conditions),
            static_cast<int64_t>(state.spent.remembered),
            trial.calls(),
            state.spent.building_seconds,
            state.spent.measuring_seconds,
            trial.warning()};
  } catch (const CandidateFailure& failure) {
    reject("{}: {} worked at first, and then failed: {}", problem.op, to_string(failure.config), failure.what());
  }
}

}  // namespace tftune
