#include "tune/run/tuner.hpp"

#include <deque>

#include "base/fail.hpp"
#include "machine/limits.hpp"
#include "problem/user_op.hpp"
#include "profile/format.hpp"
#include "tune/run/probes.hpp"
#include "tune/run/slot_budget.hpp"
#include "tune/search/log.hpp"
#include "tune/workload/representatives.hpp"

namespace tftune {
namespace {

/// A longer call leaves too few samples to search with.
constexpr double longest_call_seconds = 0.05;

/// The rest of the budget covers a last problem that runs over, and writing the profile.
constexpr double planned_share = 0.97;

/// A worker request that is still unanswered this fraction of the budget past its end is cut off.
constexpr double overrun_share = 0.06;

/// A built-in op's search leaves this share of its slot for probes of a winner, up to so many seconds. Only about half
/// of all problems have a winner, so its probes may take twice that.
constexpr double probes_share = 0.2;
constexpr double most_probes_seconds = 2;

/// A spec's problem that an interrupted run had finished gets this much of its usual share of the budget.
constexpr double repeated_share = 0.25;

/// Only a run with the same jobs and hardware resumes, and only with the same kernels.
SearchLog open_journal(const std::filesystem::path& profile, const Machine& machine, const std::vector<Job>& jobs) {
  std::string identity;
  std::string kernels = version();
  for (const Job& job : jobs) {
    identity += fmt::format("|{} {}", to_string(job.problem), to_string(hardware_of(machine, job.problem)));
    kernels += fmt::format("|{} {}", job.tunable->op().spec().revision, driver_of(machine, job.problem));
  }
  return {hidden_beside(profile, fmt::format("{:016x}.journal", std::hash<std::string>()(identity))),
          Json{{"kernels", kernels}}};
}

class Tuner {
 public:
  Tuner(const Machine& machine, const std::vector<Job>& jobs, const TuneOptions& options)
      : machine_(machine),
        jobs_(jobs),
        options_(options),
        end_(options.started + planned_share * options.budget_seconds),
        profile_(options.profile, machine, options.fresh),
        journal_(open_journal(options.profile, machine, jobs)),
        workers_(options.workers) {
    for (const Job& job : jobs) result_.outcomes.push_back({.job = job});
    shares_ = budget_shares(machine, jobs);
  }

  TuneResult run(bool representatives) {
    for (size_t index = 0; index < jobs_.size(); ++index) recall(index);
    representatives ? tune_representatives() : tune_each();
    probe_winners_again();
    finish();
    return std::move(result_);
  }

 private:
  double seconds_left() const { return end_ - last_probes_seconds_ - steady_seconds(); }

  double cut_off() const { return end_ + overrun_share * options_.budget_seconds; }

  bool may_go_on() const {
    return !result_.interrupted && (!attempted_ || seconds_left() >= shortest_slot_seconds / 2);
  }

  /// The budget is for the whole run: a resumed one gets the part that its remaining jobs would have had.
  void keep_share_of_budget(double share) {
    end_ = std::min(end_, options_.started + std::max(options_.budget_seconds * share, 4 * shortest_slot_seconds));
  }

  void tune_each() {
    std::deque<size_t> pending;
    double pending_share = 0;
    for (size_t index = 0; index < jobs_.size(); ++index) {
      if (result_.outcomes[index].has_entry()) continue;
      pending.push_back(index);
      pending_share += shares_[index];
    }
    keep_share_of_budget(pending_share);
    planned_ = jobs_.size();
    // Jobs with the largest shares go first, so that if time runs out the jobs left over are those that matter least.
    std::ranges::stable_sort(pending, std::greater(), [&](size_t index) { return shares_[index]; });
    for (; !pending.empty() && may_go_on(); pending.pop_front()) {
      const size_t index = pending.front();
      kept_for_others_ = static_cast<double>(pending.size() - 1) * shortest_slot_seconds;
      if (attempt(index, std::max(seconds_left() * shares_[index] / pending_share, shortest_slot_seconds))) {
        pending_share -= shares_[index];
      } else {
        pending.push_back(index);  // The disturbance may be over when the others have had their turn.
      }
    }
  }

  void tune_representatives() {
    Representatives& representatives = representatives_.emplace(jobs_, shares_, options_.budget_seconds);
    const double slot = representatives.slot_seconds();
    const auto stake = [this](size_t job, size_t one, size_t other) { return stake_of(job, one, other); };
    for (size_t index = 0; index < jobs_.size(); ++index) {
      if (result_.outcomes[index].has_entry()) representatives.add(index, stake);
    }
    keep_share_of_budget(1 - finished_ * slot / options_.budget_seconds);
    while (may_go_on()) {
      const std::optional<size_t> index = representatives.next();
      if (!index) break;
      planned_ = finished_ + std::max<size_t>(std::lround(std::max(seconds_left() / slot, 0.0)), 1);
      if (!attempt(*index, slot)) continue;
      result_.outcomes[*index].has_entry() ? representatives.add(*index, stake) : representatives.pass_over(*index);
    }
    for (Outcome& outcome : result_.outcomes) {
      if (outcome.status != Status::unreached) continue;
      const Lookup found = look_up(profile_.added(), machine_, outcome.job.tunable->op(), outcome.job.problem);
      if (covers(profile_.added(), machine_, outcome.job.tunable->op(), outcome.job.problem))
        outcome.status = Status::served;
      if (found.entry != nullptr) outcome.entry.evidence.ratio = found.entry->evidence.ratio;
    }
  }

  /// A job that no winner reaches may lose as much as its neighbours gained.
  double stake_of(size_t job, size_t one, size_t other) const {
    const bool reached =
        look_up(profile_.added(), machine_, jobs_[job].tunable->op(), jobs_[job].problem).entry != nullptr;
    const double ratio = std::min(result_.outcomes[one].counted_ratio(), result_.outcomes[other].counted_ratio());
    return 2 * tie_band + (reached ? 0 : 1 - ratio);
  }

  /// As JSON; empty if the profile had none.
  std::string earlier_entry_text(const Job& job) const {
    const Entry* const entry = profile_.earlier_entry(*job.tunable, job.problem);
    return entry == nullptr ? "" : dump(entry_json(*entry));
  }

  void recall(size_t index) {
    Recollection record = journal_.recall(index);
    if (record.running) {
      const Evaluation died{
          .config = *record.running, .fault = Fault::run, .reason = "an earlier run died while timing it"};
      journal_.tried(index, died, {}, record.best);
      record.history.note(died);
    }
    if (record.history.size() > 0) searches_[index] = {.best = record.best, .history = record.history};
    if (!record.result) return;
    const Job& job = jobs_[index];
    // A user's program may have changed since, where no hash sees it. So it is tuned again, from its history.
    if (job.tunable->history_key()) {
      shares_[index] *= repeated_share;
      const double total = std::accumulate(shares_.begin(), shares_.end(), 0.0);
      for (double& share : shares_) share /= total;
      return;
    }
    Outcome& outcome = result_.outcomes[index];
    outcome.resumed = true;
    outcome.history = record.history;
    // An entry that was written to the profile after this result is the newer of the two.
    const Entry* const stored = profile_.earlier_entry(*job.tunable, job.problem);
    accept(outcome, stored != nullptr && earlier_entry_text(job) != record.replaces ? *stored : *record.result);
    ++finished_;
  }

  void accept(Outcome& outcome, Entry entry) {
    entry.problem = outcome.job.problem;
    const bool changed = entry.config != outcome.job.tunable->op().default_config(machine_, entry.problem);
    const bool gains = entry.evidence.ratio.is_gain() || !entry.evidence.baseline.empty();
    outcome.status = !changed ? Status::kept_default : gains ? Status::tuned : Status::tie;
    outcome.error.clear();
    profile_.add(entry);
    outcome.entry = std::move(entry);
  }

  void record(size_t index, const Entry& entry) {
    journal_.finished(index, entry, earlier_entry_text(jobs_[index]));
    accept(result_.outcomes[index], entry);
  }

  /// False if the machine was disturbed, and the job should be tried again. It then goes on from where it was.
  bool attempt(size_t index, double slot_seconds) {
    attempted_ = true;
    Outcome& outcome = result_.outcomes[index];
    SearchState& state = searches_[index];
    bool disturbed = false;
    try {
      const auto entry = tune_job(index, std::min(slot_seconds, seconds_left()), state);
      const std::optional<Conditions> conditions = entry ? entry->evidence.conditions : state.disturbance;
      disturbed = conditions && workers_.doubts(conditions);
      if (disturbed) {
        outcome.status = Status::disturbed;
        outcome.error = to_string(*conditions);
        outcome.entry.evidence.conditions = conditions;
      } else if (entry) {
        record(index, *entry);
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
    outcome.history = state.history;
    outcome.spent = state.spent;
    outcome.exhaustive = state.exhausted;
    if (disturbed) return false;
    searches_.erase(index);
    ++finished_;
    return true;
  }

  Sampler& open_sampler(const Job& job, const Problem& timed) {
    if (!job.tunable->sampling_rules().in_process) {
      workers_.stop_at(cut_off());
      workers_.open(job, timed, estimated_seconds(machine_, *job.tunable, timed));
      return workers_;
    }
    Sampler& sampler =
        here_.emplace(job.tunable->open(Context({.use_profile = false}), timed, job.parts), timed.threads);
    sampler.under_load = workers_.under_load;
    sampler.stop_at(cut_off());
    return sampler;
  }

  /// Null for a kernel that needs none. With several jobs, each builds in a worker of its own.
  std::unique_ptr<Builder> builder_for(const Job& job, const Problem& timed, const Config& defaults, Spent& spent) {
    if (!job.tunable->sampling_rules().builds_ahead) return nullptr;
    try {
      const Stopwatch watch(spent.building_seconds);
      if (build_jobs_ == 0) build_jobs_ = workers_.fitting_jobs(defaults);
      result_.jobs = build_jobs_;
    } catch (const CandidateFailure&) {
      result_.jobs = 1;  // The search builds it again without being watched, and reports it if it fails then too.
    }
    const auto pools = std::make_shared<std::vector<std::unique_ptr<WorkerPool>>>(result_.jobs);
    const auto build = [this, pools, &job, timed](const Config& config, size_t slot,
                                                  const std::atomic<bool>& unwanted) {
      if (pools->size() == 1) return workers_.build(config);
      std::unique_ptr<WorkerPool>& pool = (*pools)[slot];
      if (!pool) {
        WorkerOptions options = options_.workers;
        options.interrupted = &unwanted;
        pool = std::make_unique<WorkerPool>(options);
        pool->open(job, timed, 0);
      }
      pool->build(config);
    };
    return std::make_unique<Builder>(BuildOptions{
        .build = build, .jobs = result_.jobs, .stop_at = cut_off(), .interrupted = options_.workers.interrupted});
  }

  /// Nothing if the slot ended before any challenger had been timed.
  std::optional<Entry> tune_job(size_t index, double slot_seconds, SearchState& state) {
    const Job& job = result_.outcomes[index].job;
    const double start = steady_seconds();
    const auto report = [&] {
      if (options_.on_progress) options_.on_progress({finished_, planned_, job, state.history.size(), seconds_left()});
    };
    report();
    const bool built_in = !is_user_op(job.problem.op);
    const double probes_seconds = built_in ? std::min(probes_share * slot_seconds, most_probes_seconds) : 0;
    Probes probes(workers_, machine_, job, std::clamp(slot_seconds / 100, 0.004, longest_call_seconds));
    const Problem timed = probes.timed();
    slot_seconds = std::max(slot_seconds - probes_seconds, std::min(slot_seconds, shortest_slot_seconds));
    Sampler& sampler = open_sampler(job, timed);
    const double refresh_seconds = steady_seconds() - start;
    const double spare_until = steady_seconds() + seconds_left() - kept_for_others_;
    SlotBudget budget(sampler, job.tunable->sampling_rules(), slot_seconds, options_.longest_confirm_seconds,
                      {.deadline = start + slot_seconds,
                       .refresh_seconds = refresh_seconds,
                       .quota_period_seconds = on_gpu(job.problem) ? 0 : quota_period_seconds_,
                       .tail = tail(),
                       .extend_until = spare_until});
    const Config defaults = job.tunable->op().default_config(machine_, job.problem);
    const auto builder = builder_for(job, timed, defaults, state.spent);
    SearchControl control{.builder = builder.get()};
    control.on_evaluation = [&](const Evaluation& evaluation, const SearchState& now) {
      if (!job.tunable->history_key()) journal_.tried(index, evaluation, {}, now.best);
      report();
    };
    // A config may take the whole machine down. The default is never blamed for that.
    control.on_running = [&](const Config* config) {
      if (config == nullptr || *config != defaults) journal_.running(index, config);
    };
    auto entry = profile_.tune(*job.tunable, job.problem, sampler, budget, control, random_, state);
    if (entry && timed.shape != job.problem.shape) entry->evidence.slice = timed.shape;
    if (!entry || !built_in || workers_.doubts(entry->evidence.conditions)) return entry;
    if (entry->evidence.ratio.is_gain()) probes.probe_whole(*entry);
    if (!entry->evidence.ratio.is_gain()) return entry;
    entry->evidence.reach = probes.reach(*entry, representatives_ ? representatives_->line_of(index) : usual_line(job),
                                         std::min(steady_seconds() + 2 * probes_seconds, spare_until));
    winners_.emplace_back(index, probes);
    last_probes_seconds_ +=
        refresh_seconds + 4 * least_rounds * (usual_sample_seconds + 1e-9 * entry->evidence.default_ns);
    return entry;
  }

  /// Each gain so far allows the next problem a little more risk. That keeps the expected share of false gains among
  /// all of a run's at the usual level, however many problems it has (the LOND rule of Javanmard and Montanari).
  double tail() const {
    const auto gains = std::ranges::count(result_.outcomes, Status::tuned, &Outcome::status);
    return usual_tail * std::min(static_cast<double>(gains + 1) / static_cast<double>(planned_), 1.0);
  }

  void probe_winners_again() {
    try {
      for (auto& [index, probes] : winners_) {
        if (result_.interrupted) break;
        if (const auto other = probes.probe_again(result_.outcomes[index].entry)) record(index, *other);
      }
    } catch (const Stopped& stop) {
      result_.interrupted = stop.interrupted;
    } catch (const Error&) {
      return;  // The machine has failed, and what was confirmed is still worth storing.
    }
  }

  void finish() {
    for (Outcome& outcome : result_.outcomes) {
      const Job& job = outcome.job;
      outcome.whole_default_ns = outcome.has_entry()
                                     ? outcome.entry.evidence.default_ns * whole_over_slice(outcome.entry)
                                     : 1e9 * estimated_seconds(machine_, *job.tunable, job.problem);
    }
    profile_.store();
    if (!result_.interrupted) journal_.remove();
    result_.seconds = steady_seconds() - options_.started;
  }

  const Machine& machine_;
  const std::vector<Job>& jobs_;
  const TuneOptions& options_;
  double end_;
  /// Only a quota below the number of CPUs can throttle.
  double quota_period_seconds_ = machine_.cpu.quota_cpus > 0 && machine_.cpu.quota_cpus < machine_.cpu.logical_cpus
                                     ? read_cgroup_limits().period_seconds
                                     : 0;
  TunedProfile profile_;
  SearchLog journal_;
  WorkerPool workers_;
  std::optional<TrialSampler> here_;  ///< For a job that is sampled in this process.
  std::mt19937_64 random_{std::random_device()()};
  std::vector<double> shares_;
  std::optional<Representatives> representatives_;
  std::vector<std::pair<size_t, Probes>> winners_;  ///< The jobs of built-in ops that have one.
  double last_probes_seconds_ = 0;                  ///< Kept for probing those again at the end.
  double kept_for_others_ = 0;                      ///< Seconds that the running job must leave.
  std::map<size_t, SearchState> searches_;          ///< Of the jobs that were begun, here or in an earlier run.
  size_t build_jobs_ = options_.jobs;
  size_t finished_ = 0;
  size_t planned_ = 0;
  bool attempted_ = false;
  TuneResult result_;
};

}  // namespace

TuneResult tune(const Machine& machine, const Workload& workload, const TuneOptions& options) {
  return Tuner(machine, workload.jobs, options).run(Representatives::needed(workload, options.budget_seconds));
}

double overall_speedup(std::span<const Outcome> outcomes) {
  double before = 0;
  double after = 0;
  for (const Outcome& outcome : outcomes) {
    const double time = outcome.job.count * outcome.whole_default_ns;
    before += time;
    after += time * outcome.counted_ratio();
  }
  return before / after;
}

}  // namespace tftune
