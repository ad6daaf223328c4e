#include "tune/tuner.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "machine/limits.hpp"
#include "profile/lookup.hpp"
#include "profile/store.hpp"
#include "tune/confirm.hpp"
#include "tune/journal.hpp"
#include "tune/spec/spec_tunable.hpp"

namespace tftune {
namespace {

/// A longer call leaves too few samples to search with.
constexpr double longest_call_seconds = 0.05;

/// The rest of the budget covers a last problem that runs over, and writing the profile.
constexpr double planned_share = 0.97;

/// A request that is still unanswered so far past the budget is cut off.
constexpr double overrun_share = 0.06;

/// With fewer, racing would reach too few configs.
constexpr double fewest_samples_to_race = 500;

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
        profile_(present_profile(options.profile, machine)),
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
      outcome.bad_input = error.kind() == ErrorKind::invalid_input && spec_of(outcome.job.problem) != nullptr;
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
    workers_.stop_at(end_ + overrun_share * options_.budget_seconds);
    workers_.open(timed, job.parts, estimated_seconds(machine_, *job.tunable, timed));
    const ProgramSpec* const program = spec_of(job.problem);
    ConfirmTimes times{.deadline = start + slot_seconds,
                       .refresh_seconds = steady_seconds() - start,
                       .quota_period_seconds = on_gpu(job.problem) ? 0 : quota_period_seconds_,
                       .rounds = program != nullptr ? 1 : least_rounds};

    SearchSpace space = search_space(*job.tunable, machine_, job.problem);
    JournalledSampler sampler(workers_, journal_, index, space.defaults);
    SearchControl control{.deadline = [&](const Config& /*best*/) { return times.deadline; },
                          .on_evaluation =
                              [&](const Evaluation& evaluation, const SearchState& now) {
                                journal_.tried(index, evaluation, now.best);
                                report();
                              }};
    const Search search{sampler, space, control, random_, state};
    const auto stored = warm_start(search, look_up(profile_, machine_, job.tunable->op(), job.problem).choice);
    const double sample_seconds = program != nullptr ? try_program(search, *program) : try_default(search);
    if (state.best.empty() || !space.legal(state.best) || state.history.failed(state.best))
      state.best = stored.value_or(space.defaults);

    const double least_confirm =
        least_blocks * std::max(times.refresh_seconds + 2 * times.rounds * sample_seconds, times.quota_period_seconds);
    const double full_confirm = std::max(least_confirm, std::min(0.3 * slot_seconds, options_.longest_confirm_seconds));
    control.deadline = [&](const Config& best) {
      const double reserve = best == space.defaults && !stored ? least_confirm : full_confirm;
      return times.deadline - std::min(reserve, 0.6 * slot_seconds);
    };
    if (program == nullptr) {
      race(search);
      if (state.history.size() <= 1 && !neighbours(space, space.defaults).empty()) return std::nullopt;
    } else if (!search_program(search, slot_seconds / sample_seconds, times.deadline)) {
      return std::nullopt;
    }

    times.deadline = std::min(times.deadline, steady_seconds() + full_confirm);
    Confirmed verdict = confirm_surviving(sampler, {space.defaults, stored, state.best}, times, random_, state.history);
    if (timed.shape != job.problem.shape) verdict.evidence.slice = timed.shape;
    job.tunable->annotate(machine_, job.problem, sampler, verdict.evidence);
    return Entry{job.problem, verdict.config, job.tunable->op().spec().revision, driver_of(machine_, job.problem),
                 verdict.evidence};
  }

  /// Returns the seconds that a sample takes.
  static double try_default(const Search& search) {
    search.sampler.check(search.space.defaults);
    return usual_sample_seconds + 2e-9 * search.sampler.sample(search.space.defaults, usual_sample_seconds);
  }

  /// As try_default. Where each build replaces the last, a sample takes a build.
  static double try_program(const Search& search, const ProgramSpec& program) {
    double start = steady_seconds();
    const size_t known = search.state.history.size();
    find_working_default(search);
    if (program.builds_apart()) start = steady_seconds();
    search.sampler.sample(search.space.defaults, usual_sample_seconds);
    const size_t builds = program.builds_apart() ? 1 : std::max<size_t>(search.state.history.size() - known, 1);
    return (steady_seconds() - start) / static_cast<double>(builds);
  }

  /// A command that is still running at `cut_off` is ended, and what was found before it stands. Confirming that is
  /// held only to the commands' timeouts. False if no challenger was reached.
  bool search_program(const Search& search, double affordable_samples, double cut_off) {
    workers_.stop_at(cut_off);
    bool reached = false;
    try {
      affordable_samples >= fewest_samples_to_race ? race(search) : screen(search);
    } catch (const Stopped& stop) {
      if (stop.interrupted) throw;
      reached = true;
    }
    workers_.stop_at(INFINITY);
    return reached || search.state.history.size() > 1 || search.state.exhausted;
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
