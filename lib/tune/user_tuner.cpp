// The public tune(): a user's callbacks behind the search, the confirmation and the profile of the built-in ops.
#include <cmath>

#include "core/fail.hpp"
#include "core/state.hpp"
#include "core/user_op.hpp"
#include "profile/lookup.hpp"
#include "profile/store.hpp"
#include "tune/confirm.hpp"
#include "tune/stopwatch.hpp"
#include "tune/tuner.hpp"

namespace tftune {
namespace {

constexpr int64_t usual_evaluations = 200;

/// Calls of `measure` in which a winner meets the default and the stored config.
constexpr double least_confirm_calls = 3 * least_blocks;
constexpr double most_confirm_calls = 48;

/// With `run`, confirmation takes this share of the time, within these bounds in seconds.
constexpr double confirm_share = 0.25;
constexpr double shortest_confirm = 0.1;
constexpr double longest_confirm = 2;

/// With `measure` its clock counts the calls, since those are what the budget is in.
class CallbackSampler final : public Sampler {
 public:
  explicit CallbackSampler(const TuneRequest& request) : request_(request) {}

  double sample(const Config& config, double seconds) override {
    if (request_.run) {
      Stopwatch& watch =
          watches_.try_emplace(config, wall_timer([this, config] { request_.run(config); })).first->second;
      return guarded(config, [&] { return watch.sample(seconds); });
    }
    ++calls_;
    const double cost = guarded(config, [&] { return request_.measure(config); });
    if (!std::isfinite(cost)) throw CandidateFailure(config, fmt::format("its cost is {}", cost));
    return as_time ? as_time(cost) : cost;
  }

  void check(const Config& config) override {
    if (request_.check && guarded(config, [&] { return request_.check(config); }) == 0)
      throw CandidateFailure(config, "wrong result", Fault::wrong_result);
  }

  void refresh() override {}
  double now() override { return request_.run ? steady_seconds() : calls_; }

  std::function<double(double cost)> as_time;  ///< If set, every cost goes through it.

 private:
  static double guarded(const Config& config, const std::function<double()>& callback) {
    try {
      return callback();
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception& error) {
      throw CandidateFailure(config, error.what());
    }
  }

  const TuneRequest& request_;
  std::map<Config, Stopwatch> watches_;
  double calls_ = 0;
};

void check_request(const UserKernel& kernel, const TuneRequest& request) {
  if (kernel.knobs.empty()) reject("there are no knobs to tune");
  if (!request.measure == !request.run) reject("give exactly one of measure and run");
  if (request.max_evaluations < 0) reject("max_evaluations must not be negative; got {}", request.max_evaluations);
  if (!(request.budget_seconds >= 0) || std::isinf(request.budget_seconds))
    reject("the budget must be a finite time, and not negative; got {}", request.budget_seconds);
}

class UserTuner {
 public:
  UserTuner(const UserKernel& kernel, const TuneRequest& request)
      : request_(request), op_(kernel, request.shape), random_(request.seed) {
    in_context(op_.spec().name, [&] { check_request(kernel, request); });
    const Choice untuned = context_.state().choose(op_, op_.problem(request.shape, request.device), {});
    problem_ = untuned.problem;
    space_.defaults = untuned.config;
    for (const auto& [name, values] : kernel.knobs) space_.knobs.push_back({name, values});
    space_.legal = [this](const Config& config) { return op_.keeps_constraint(config, problem_.shape); };
    if (request.on_evaluation) {
      control_.on_evaluation = [&](const Evaluation& one, const SearchState& /*state*/) { request.on_evaluation(one); };
    }
  }

  TuneReport run() {
    const Machine& machine = context_.state().machine_for(problem_);
    const Search search{sampler_, space_, control_, random_, state_};
    if (stores()) {
      stored_ = warm_start(search, look_up(present_profile(request_.output, machine), machine, op_, problem_).choice);
    }
    control_.deadline = [&](const Config& /*best*/) { return end(); };
    if (request_.run) control_.most_configs = static_cast<size_t>(most_evaluations());
    Confirmed verdict;
    try {
      find_working_default(search);
      verdict = request_.run ? tune_by_time(search) : tune_by_cost(search);
    } catch (const CandidateFailure& failure) {
      reject("{}: {} worked at first, and then failed: {}", op_.spec().name, to_string(failure.config), failure.what());
    }
    verdict.evidence.unchecked = !request_.check;
    if (stores()) {
      const Entry entry{problem_, verdict.config, op_.spec().revision, driver_of(machine, problem_), verdict.evidence};
      store(request_.output, {{{hardware_of(machine, problem_), {entry}}}});
    }
    return {.best = verdict.config,
            .cost = verdict.evidence.tuned_ns,
            .default_cost = verdict.evidence.default_ns,
            .exhaustive = state_.exhausted,
            .timed = static_cast<bool>(request_.run),
            .history = state_.history.all()};
  }

 private:
  bool stores() const { return !request_.output.empty(); }

  double most_evaluations() const {
    if (request_.max_evaluations > 0) return std::min(static_cast<double>(request_.max_evaluations), 1e15);
    return request_.budget_seconds > 0 ? 1e15 : usual_evaluations;
  }

  /// When the budget is spent, on the sampler's clock.
  double end() {
    const double budget = request_.budget_seconds > 0 ? request_.budget_seconds : 1e15;
    if (request_.run) return started_ + budget;
    // Calls go on at the pace that they have had so far.
    const double at_this_pace = std::max(sampler_.now(), 1.0) * budget / std::max(steady_seconds() - started_, 1e-9);
    return std::min(most_evaluations(), std::floor(at_this_pace));
  }

  Confirmed tune_by_time(const Search& search) {
    const double kept = std::min(confirm_share * request_.budget_seconds, longest_confirm);
    control_.deadline = [&](const Config& /*best*/) { return end() - kept; };
    state_.best = stored_.value_or(space_.defaults);
    race(search);
    const double seconds = std::clamp(confirm_share * (steady_seconds() - started_), shortest_confirm, longest_confirm);
    return confirm_surviving(sampler_, {space_.defaults, stored_, state_.best},
                             {.deadline = std::min(end(), sampler_.now() + seconds), .refresh_seconds = 0}, random_,
                             state_.history);
  }

  Confirmed tune_by_cost(const Search& search) {
    const bool all_fit =
        Guide(space_, {}, random_).at_most_left(static_cast<size_t>(std::min(most_evaluations(), 1e4)));
    control_.deadline = [&](const Config& /*best*/) {
      const bool confirms = stores() && !state_.repeatable.value_or(false);
      return end() - (confirms && !all_fit && end() >= 2 * least_confirm_calls ? least_confirm_calls : 0);
    };
    screen(search);
    const History& history = state_.history;
    const double scale =
        std::max({std::abs(history.cost(space_.defaults)), std::abs(history.cost(state_.best)), 1e-100});
    // Ratios need costs above zero. This keeps the order of any others, and makes a ratio of a relative difference.
    const bool like_times = history.cost(state_.best) > 0;
    const auto as_time = [=](double cost) {
      return like_times ? std::max(cost, 1e-100) : std::exp(std::clamp(cost / scale, -100.0, 100.0));
    };
    if (!needs_confirming()) {
      const double ratio = as_time(history.cost(state_.best)) / as_time(history.cost(space_.defaults));
      return {state_.best, {history.cost(state_.best), history.cost(space_.defaults), {ratio, ratio, ratio}}};
    }
    sampler_.as_time = as_time;
    const double calls = std::min(end() - sampler_.now(), most_confirm_calls);
    Confirmed verdict = confirm_surviving(sampler_, {space_.defaults, stored_, state_.best},
                                          {.deadline = sampler_.now() + calls, .refresh_seconds = 1, .rounds = 1},
                                          random_, state_.history);
    if (!like_times) {
      verdict.evidence.tuned_ns = scale * std::log(verdict.evidence.tuned_ns);
      verdict.evidence.default_ns = scale * std::log(verdict.evidence.default_ns);
    }
    return verdict;
  }

  /// Costs without noise need no second look, and a result that is not stored gets one only within the budget.
  bool needs_confirming() {
    if (state_.best == space_.defaults && !stored_) return false;
    if (stored_ && !state_.history.contains(*stored_)) return true;
    if (!state_.repeatable && stores()) {
      try {
        state_.repeatable = sampler_.sample(state_.best, usual_sample_seconds) == state_.history.cost(state_.best);
      } catch (const CandidateFailure&) {
        return true;
      }
    }
    return !state_.repeatable.value_or(false) && (stores() || end() - sampler_.now() >= least_confirm_calls);
  }

  const TuneRequest& request_;
  double started_ = steady_seconds();
  UserOp op_;
  Context context_{{.use_profile = false, .threads = request_.threads}};
  Problem problem_;
  CallbackSampler sampler_{request_};
  SearchSpace space_;
  SearchControl control_;
  std::mt19937_64 random_;
  SearchState state_;
  std::optional<Config> stored_;
};

}  // namespace

TuneReport tune(const UserKernel& kernel, const TuneRequest& request) { return UserTuner(kernel, request).run(); }

}  // namespace tftune
