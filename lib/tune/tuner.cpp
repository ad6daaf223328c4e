#include "tune/tuner.hpp"

#include "core/fail.hpp"
#include "machine/limits.hpp"
#include "profile/lookup.hpp"
#include "profile/store.hpp"
#include "tune/confirm.hpp"
#include "tune/journal.hpp"

namespace tftune {
namespace {

/// A longer call leaves too few samples to search with.
constexpr double longest_call_seconds = 0.05;

/// The rest of the budget covers a last problem that runs over, and writing the profile.
constexpr double planned_share = 0.97;

/// Less does not get past the first race.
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

std::string run_identity(const Machine& machine, const std::vector<Job>& jobs) {
  std::string identity = version();
  for (const Job& job : jobs) {
    identity += fmt::format("|{} {} {} {}", to_string(job.problem), job.tunable->op().spec().revision,
                            to_string(hardware_of(machine, job.problem)), driver_of(machine, job.problem));
  }
  return identity;
}

class Tuner {
 public:
  Tuner(const Machine& machine, const std::vector<Job>& jobs, const TuneOptions& options)
      : machine_(machine),
        options_(options),
        end_(options.started + planned_share * options.budget_seconds),
        profile_(present_profile(options.profile, machine)),
        journal_(options.profile, run_identity(machine, jobs)),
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
    workers_.stop_at(end_ + 0.06 * options_.budget_seconds);
    // The weightiest go first, so that if time runs out the jobs left over are those that matter least.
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
    note_search(outcome, record.search);
    accept(outcome, *record.result);
    ++finished_;
    return true;
  }

  static void note_search(Outcome& outcome, const SearchState& state) {
    outcome.tried = state.history.size();
    outcome.failures = state.history.failures();
    outcome.history = state.history.all();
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
    }
    note_search(outcome, state);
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
    workers_.open(timed, job.parts, estimated_seconds(machine_, *job.tunable, timed));
    const double refresh_seconds = steady_seconds() - start;

    SearchSpace space = search_space(*job.tunable, machine_, job.problem);
    JournalledSampler sampler(workers_, journal_, index, space.defaults);
    sampler.check(space.defaults);
    const double sample_seconds = usual_sample_seconds + 2e-9 * sampler.sample(space.defaults, usual_sample_seconds);
    SearchControl control;
    const Search search{sampler, space, control, random_, state};
    Finalists finalists{
        space.defaults, warm_start(search, look_up(profile_, machine_, job.tunable->op(), job.problem).choice), {}};
    if (state.best.empty() || !space.legal(state.best) || state.history.failed(state.best))
      state.best = finalists.stored.value_or(space.defaults);

    const double period = on_gpu(job.problem) ? 0 : quota_period_seconds_;
    const double least_confirm = least_blocks * std::max(refresh_seconds + 2 * least_rounds * sample_seconds, period);
    const double full_confirm = std::max(least_confirm, std::min(0.3 * slot_seconds, options_.longest_confirm_seconds));
    const double end = start + slot_seconds;
    control.deadline = [&](const Config& best) {
      const double reserve = best == space.defaults && !finalists.stored ? least_confirm : full_confirm;
      return end - std::min(reserve, 0.6 * slot_seconds);
    };
    control.on_evaluation = [&](const Evaluation& evaluation, const SearchState& now) {
      journal_.tried(index, evaluation, now.best);
      report();
    };
    race(search);
    if (state.history.size() <= 1 && !neighbours(space, space.defaults).empty()) return std::nullopt;

    finalists.nominee = state.best;
    Verdict verdict =
        confirm_surviving(sampler, finalists, {std::min(end, steady_seconds() + full_confirm), refresh_seconds, period},
                          random_, state.history);
    if (timed.shape != job.problem.shape) verdict.evidence.slice = timed.shape;
    job.tunable->annotate(machine_, job.problem, sampler, verdict.evidence);
    return Entry{job.problem, verdict.config, job.tunable->op().spec().revision, driver_of(machine_, job.problem),
                 verdict.evidence};
  }

  void finish() {
    std::map<Hardware, std::vector<Entry>> found;
    for (Outcome& outcome : result_.outcomes) {
      const Job& job = outcome.job;
      const double whole_seconds = estimated_seconds(machine_, *job.tunable, job.problem);
      outcome.whole_default_ns = whole_seconds * 1e9;
      if (!outcome.has_entry()) continue;
      found[hardware_of(machine_, job.problem)].push_back(outcome.entry);
      Problem timed = job.problem;
      if (!outcome.entry.evidence.slice.empty()) timed.shape = outcome.entry.evidence.slice;
      outcome.whole_default_ns =
          outcome.entry.evidence.default_ns * whole_seconds / estimated_seconds(machine_, *job.tunable, timed);
    }
    Profile additions;
    for (auto& [hardware, entries] : found) additions.sections.push_back({hardware, std::move(entries)});
    if (!additions.sections.empty()) store(options_.profile, additions);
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
  Profile profile_;
  Journal journal_;
  WorkerPool workers_;
  std::mt19937_64 random_{std::random_device()()};
  std::vector<double> shares_;
  size_t finished_ = 0;
  TuneResult result_;
};

}  // namespace

std::string driver_of(const Machine& machine, const Problem& problem) {
  return on_gpu(problem) ? gpu_of(machine, problem).driver : "";
}

Profile present_profile(const std::filesystem::path& file, const Machine& machine) {
  check_storable(file);
  if (!std::filesystem::exists(file) || std::filesystem::is_empty(file)) return {};
  return read_profile(file, [cpu = hardware_of(machine.cpu)](const Hardware& stored) {
    return stored.kind == "gpu" || match(stored, cpu) != Match::none;
  });
}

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
