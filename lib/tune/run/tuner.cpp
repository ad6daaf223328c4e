#include "tune/run/tuner.hpp"

#include <set>

#include "base/fail.hpp"
#include "machine/limits.hpp"
#include "problem/user_op.hpp"
#include "profile/lookup.hpp"
#include "tune/run/journal.hpp"
#include "tune/run/slot_budget.hpp"

namespace tftune {
namespace {

/// A longer call leaves too few samples to search with.
constexpr double longest_call_seconds = 0.05;

/// The rest of the budget covers a last problem that runs over, and writing the profile.
constexpr double planned_share = 0.97;

/// A worker request that is still unanswered this fraction of the budget past its end is cut off.
constexpr double overrun_share = 0.06;

/// The least time for one problem. In less, the search would not finish its first race.
constexpr double shortest_slot_seconds = 0.5;

/// Tells the journal which config is running for the first time, in case that takes the whole machine down.
class JournalledSampler final : public Sampler {
 public:
  JournalledSampler(Sampler& inner, Journal& journal, size_t job, const Config& defaults)
      : inner_(inner), journal_(journal), job_(job), seen_{defaults} {}

  double sample(const Config& config, double seconds) override {
    if (!seen_.insert(config).second) return inner_.sample(config, seconds);
    journal_.starting(job_, config);
    try {
      const double time = inner_.sample(config, seconds);
      journal_.survived(job_);
      return time;
    } catch (const Stopped&) {
      journal_.survived(job_);
      throw;
    }
  }
  void check(const Config& config) override { inner_.check(config); }
  void refresh() override { inner_.refresh(); }
  double now() override { return inner_.now(); }

 private:
  Sampler& inner_;
  Journal& journal_;
  size_t job_;
  std::set<Config> seen_;
};

Journal open_journal(const std::filesystem::path& profile, const Machine& machine, const std::vector<Job>& jobs) {
  std::string identity;
  std::string kernels = version();
  for (const Job& job : jobs) {
    identity += fmt::format("|{} {}", to_string(job.problem), to_string(hardware_of(machine, job.problem)));
    kernels += fmt::format("|{} {}", job.tunable->op().spec().revision, driver_of(machine, job.problem));
  }
  return {profile, identity, kernels};
}

class Tuner {
 public:
  Tuner(const Machine& machine, const std::vector<Job>& jobs, const TuneOptions& options)
      : machine_(machine),
        options_(options),
        end_(options.started + planned_share * options.budget_seconds),
        profile_(options.profile, machine),
        journal_(open_journal(options.profile, machine, jobs)),
        workers_(options.workers) {
    for (const Job& job : jobs) result_.outcomes.push_back({.job = job});
    shares_ = budget_shares(machine, jobs);
  }

  TuneResult run() {
    std::vector<size_t> pending;
    double pending_share = 0;
    for (size_t index = 0; index < shares_.size(); ++index) {
      if (recall_result(index)) continue;
      pending.push_back(index);
      pending_share += shares_[index];
    }
    // The budget is for the whole run: a resumed one gets the part that its remaining jobs would have had.
    end_ =
        std::min(end_, options_.started + std::max(options_.budget_seconds * pending_share, 4 * shortest_slot_seconds));
    // Jobs with the largest shares go first, so that if time runs out the jobs left over are those that matter least.
    std::ranges::stable_sort(pending, std::greater(), [&](size_t index) { return shares_[index]; });
    for (const size_t index : pending) {
      const double left = end_ - steady_seconds();
      if (result_.interrupted || (left < shortest_slot_seconds / 2 && index != pending.front())) break;
      attempt(index, std::min(left, std::max(left * shares_[index] / pending_share, shortest_slot_seconds)));
      pending_share -= shares_[index];
      ++finished_;
    }
    finish();
    return std::move(result_);
  }

 private:
  bool recall_result(size_t index) {
    const Journal::Record record = journal_.recall(index);
    if (!record.result) return false;
    Outcome& outcome = result_.outcomes[index];
    outcome.resumed = true;
    outcome.history = record.search.history;
    accept(outcome, *record.result);
    ++finished_;
    return true;
  }

  void accept(Outcome& outcome, Entry entry) const {
    entry.problem = outcome.job.problem;
    const bool changed = entry.config != outcome.job.tunable->op().default_config(machine_, entry.problem);
    outcome.status = changed ? Status::tuned : Status::kept_default;
    outcome.entry = std::move(entry);
  }

  void attempt(size_t index, double slot_seconds) {
    Outcome& outcome = result_.outcomes[index];
    SearchState state = journal_.recall(index).search;
    try {
      if (const auto entry = tune_job(index, slot_seconds, state)) {
        journal_.finished(index, *entry);
        accept(outcome, *entry);
      }
    } catch (const Stopped& stop) {
      result_.interrupted = stop.interrupted;
    } catch (const CandidateFailure& failure) {
      outcome.status = Status::failed;
      outcome.error = fmt::format("the default config failed: {}", failure.what());
    } catch (const Error& error) {
      outcome.status = Status::failed;
      outcome.error = error.what();
      outcome.bad_input = error.kind() == ErrorKind::invalid_input && is_user_op(outcome.job.problem.op);
    }
    outcome.history = std::move(state.history);
  }

  /// Nothing if the slot ended before any challenger had been timed.
  std::optional<Entry> tune_job(size_t index, double slot_seconds, SearchState& state) {
    const Job& job = result_.outcomes[index].job;
    const double start = steady_seconds();
    const auto report = [&] {
      if (options_.on_progress) options_.on_progress({finished_, job, state.history.size(), end_ - steady_seconds()});
    };
    report();
    const Problem timed = timed_problem(machine_, job, std::clamp(slot_seconds / 100, 0.004, longest_call_seconds),
                                        memory_allowance(machine_, job.problem) / 2);
    workers_.stop_at(end_ + overrun_share * options_.budget_seconds);
    workers_.open(job, timed, estimated_seconds(machine_, *job.tunable, timed));
    SlotBudget budget(workers_, job.tunable->sampling_rules(), slot_seconds, options_.longest_confirm_seconds,
                      {.deadline = start + slot_seconds,
                       .refresh_seconds = steady_seconds() - start,
                       .quota_period_seconds = on_gpu(job.problem) ? 0 : quota_period_seconds_});
    JournalledSampler sampler(workers_, journal_, index, job.tunable->op().default_config(machine_, job.problem));
    const auto on_evaluation = [&](const Evaluation& evaluation, const SearchState& now) {
      journal_.tried(index, evaluation, now.best);
      report();
    };
    auto entry =
        profile_.tune(*job.tunable, job.problem, sampler, budget, {.on_evaluation = on_evaluation}, random_, state);
    if (entry && timed.shape != job.problem.shape) entry->evidence.slice = timed.shape;
    return entry;
  }

  void finish() {
    std::vector<Entry> found;
    for (Outcome& outcome : result_.outcomes) {
      const Job& job = outcome.job;
      const double whole_seconds = estimated_seconds(machine_, *job.tunable, job.problem);
      outcome.whole_default_ns = whole_seconds * 1e9;
      if (!outcome.has_entry()) continue;
      found.push_back(outcome.entry);
      Problem timed = job.problem;
      if (!outcome.entry.evidence.slice.empty()) timed.shape = outcome.entry.evidence.slice;
      outcome.whole_default_ns =
          outcome.entry.evidence.default_ns * whole_seconds / estimated_seconds(machine_, *job.tunable, timed);
    }
    profile_.store(found);
    if (!result_.interrupted) journal_.remove();
    result_.seconds = steady_seconds() - options_.started;
  }

  const Machine& machine_;
  const TuneOptions& options_;
  double end_;
  /// Only a quota below the number of CPUs can throttle.
  double quota_period_seconds_ = machine_.cpu.quota_cpus > 0 && machine_.cpu.quota_cpus < machine_.cpu.logical_cpus
                                     ? read_cgroup_limits().period_seconds
                                     : 0;
  TunedProfile profile_;
  Journal journal_;
  WorkerPool workers_;
  std::mt19937_64 random_{std::random_device()()};
  std::vector<double> shares_;
  size_t finished_ = 0;
  TuneResult result_;
};

}  // namespace

TuneResult tune(const Machine& machine, const std::vector<Job>& jobs, const TuneOptions& options) {
  return Tuner(machine, jobs, options).run();
}

double overall_speedup(std::span<const Outcome> outcomes) {
  double before = 0;
  double after = 0;
  for (const Outcome& outcome : outcomes) {
    const double time = outcome.job.count * outcome.whole_default_ns;
    before += time;
    after += time * outcome.entry.evidence.ratio.estimate;
  }
  return before / after;
}

}  // namespace tftune
