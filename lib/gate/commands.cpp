// Two commands, whose benchmarks a Harness lists and runs.
#include <sched.h>

#include <future>

#include "base/fail.hpp"
#include "gate/listing.hpp"
#include "gate/schedule.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

/// Going together starts a benchmark's series anew, which pays only if there is time for this many more rounds.
constexpr double least_rounds_together = 6;

/// A pass with more benchmarks than this gives each of them less time.
constexpr double many_benchmarks = 64;

/// It bounds a filter's length, and what is lost with a run that crashes or meets the deadline.
constexpr double most_in_a_run = 100;

using State = Reading::State;

/// Nothing if both sides have a time.
std::optional<Settled> why_untimed(const std::array<Readings, 2>& run, const std::string& name) {
  const auto state = [&](size_t side) {
    return run[side].contains(name) ? std::optional(run[side].at(name).state) : std::nullopt;
  };
  const auto note = [&](size_t side) { return run[side].at(name).note; };
  if (state(0) == State::failed) return side_failed(baseline_side, note(0));
  if (state(1) == State::failed) return side_failed(candidate_side, note(1));
  if (state(0) == State::skipped && state(1) == State::skipped) return Settled(Verdict::skipped, note(0));
  if (state(0) == State::skipped) return Settled(Verdict::unmeasured, "only the baseline skips it: " + note(0));
  if (state(1) == State::skipped) return Settled(Verdict::missing, "only the candidate skips it: " + note(1));
  if (!state(0) && !state(1)) return Settled(Verdict::unmeasured, "neither side reported it when asked to run it");
  for (const GateSide side : candidate_first) {
    const std::string who = side_name(side);
    if (state(side) == State::unreadable)
      return Settled(Verdict::unmeasured, fmt::format("{} has no time for it: {}", who, note(side)));
    if (!state(side))
      return Settled(side == candidate_side ? Verdict::missing : Verdict::unmeasured,
                     who + " reported it in some runs only");
  }
  return std::nullopt;
}

class CommandPairing final : public Pairing {
 public:
  explicit CommandPairing(const CommandSetting& setting)
      : setting_(setting),
        sides_{CommandSide(baseline_side, setting, deadline), CommandSide(candidate_side, setting, deadline)} {
    deadline = setting.deadline;
    const auto whole_name = [&] { return is_suite() ? "the suite" : whole_process; };
    try {
      const auto asked = std::ranges::find(harness_kinds(), request_.harness, &HarnessKind::name);
      list_benchmarks(sides_, asked != harness_kinds().end() ? *asked : nullptr, listing_);
      add_subjects();
      try_out();
      if (!lack().empty()) notes_.insert("the benchmarks look for a file that they do not find: " + lack());
    } catch (const Settled& settled) {
      subjects_ = {{whole_name(), settled.verdict, settled.what()}};
    } catch (const Stopped& stop) {
      if (stop.interrupted) throw;
      subjects_ = {{whole_name(), Verdict::unmeasured, "the budget ended before each command had run once"}};
    }
  }

  std::string harness() const override { return std::string(listing_.kind->name); }

  void start_pass() override {
    for (auto& [name, benchmark] : benchmarks_) benchmark.rounds.clear();
  }

  /// One pass's runs serve a benchmark's time and its memory, and all the benchmarks that share them.
  Round measure_block(size_t subject) override {
    Benchmark& benchmark = benchmarks_.at(names_[subject]);
    if (benchmark.awaits_run()) measure(group_of(names_[subject]));
    if (benchmark.settled) throw Settled(*benchmark.settled);
    const bool memory = subjects_[subject].metric == Metric::memory;
    const auto value = [&](const Reading& reading) {
      return memory ? static_cast<double>(reading.peak_bytes) : reading.ns;
    };
    std::vector<double> values;
    std::vector<double> logs;
    for (const auto& [before, after] : benchmark.rounds) {
      values.push_back(value(before));
      logs.push_back(std::log(value(after) / value(before)));
    }
    // A program's own times may scatter, so use medians: the minimum would hide a slower typical time.
    Round block{median(values), median(values) * std::exp(median(logs))};
    if (memory) return block;
    block.together = benchmark.together;
    if (!block.together) block.conditions = benchmark.conditions;
    return block;
  }

  std::string schedule_note(size_t subject) const override {
    const bool timed =
        subject < names_.size() && !subjects_[subject].verdict && subjects_[subject].metric == Metric::time;
    return timed ? benchmarks_.at(names_[subject]).scheduler.note() : "";
  }

  Attribution attribute(size_t subject, const Round& times) override {
    const std::string& name = names_[subject];
    const auto run = [&](GateSide side, const Names& launcher, double seconds) {
      return sides_[side].profile(name, seconds,
                                  {.patience_seconds = 10 + candidate_patience(sides_), .launcher = launcher});
    };
    return where_time_went({.run = run,
                            .fixed_seconds = is_suite() ? 0 : benchmarks_.at(name).round_seconds / 2,
                            .part_of_run = !is_suite() && name != whole_process,
                            .deadline = deadline,
                            .workers = request_.workers},
                           times);
  }

 private:
  struct Benchmark {
    bool awaits_run() const { return rounds.empty() && !settled; }

    Scheduler scheduler;
    std::vector<ReadingPair> rounds{};  ///< Of this pass.
    bool together = false;
    Conditions conditions{};
    double round_seconds = 0;  ///< 0 until the baseline has run it.
    std::optional<Settled> settled{};
  };

  bool is_suite() const { return listing_.kind != &process_harness; }

  const std::string& lack() const { return sides_[1].program.lack; }

  void add_subjects() {
    if (!listing_.note.empty()) notes_.insert(listing_.note);
    const std::multiset<std::string> before(listing_.names[0].begin(), listing_.names[0].end());
    const std::multiset<std::string> after(listing_.names[1].begin(), listing_.names[1].end());
    std::set<std::string> seen;
    for (const std::string& name : listing_.names[1]) {
      if (!seen.insert(name).second) continue;
      if (!before.contains(name)) {
        add({name, Verdict::added, "only the candidate has it"}, name);
      } else if (before.count(name) > 1 || after.count(name) > 1) {
        add({name, Verdict::unmeasured, "several benchmarks have this name; give each its own"}, name);
      } else {
        add({.name = name, .note = listing_.note}, name);
        if (request_.memory && is_suite()) add_memory(name);
      }
    }
    if (request_.memory && !is_suite()) add_memory(whole_process);
    for (const std::string& name : before) {
      if (seen.insert(name).second) add({name, Verdict::missing, "only the baseline has it"}, name);
    }
  }

  void add_memory(const std::string& name) { add({.name = name + " (peak memory)", .metric = Metric::memory}, name); }

  void add(Subject subject, const std::string& name) {
    if (!setting_.only.empty() && !setting_.only.contains(subject.name)) return;
    subjects_.push_back(std::move(subject));
    names_.push_back(name);
    benchmarks_.try_emplace(name,
                            Benchmark{Scheduler(schedule_, request_.rules.least_threshold(), setting_.cache_bytes)});
  }

  /// A benchmark may load code only once it runs, so listing a suite does not show all that a checkout uses.
  void try_out() {
    if (!is_suite() || setting_.commands[candidate_side].tree.empty()) return;
    Names names;
    for (size_t subject = 0; subject < subjects_.size(); ++subject) {
      if (!subjects_[subject].verdict && (names.empty() || names.back() != names_[subject]))
        names.push_back(names_[subject]);
    }
    for (const GateSide side : baseline_first) {
      for (auto first = names.begin(), last = first; first != names.end(); first = last) {
        last += std::min<ptrdiff_t>(names.end() - first, most_in_a_run);
        run_alone(side, {first, last}, 0, true);
      }
    }
  }

  /// How long each benchmark of this pass is timed, unless its run takes long to start.
  double pass_seconds() const {
    return listing_.kind->sample_seconds * std::clamp(many_benchmarks / static_cast<double>(due.size()), 1.0 / 3, 1.0);
  }

  double sample_seconds(const Names& group) const {
    if (std::isinf(sides_[0].start_seconds())) return pass_seconds();
    return std::max(pass_seconds(), sides_[0].start_seconds() / static_cast<double>(2 * group.size()));
  }

  /// The benchmarks that one run takes along with this one: enough to make up for starting it, and no more, since the
  /// two sides' samples of a benchmark should be close in time.
  Names group_of(const std::string& name) const {
    const double start = std::max(sides_[0].start_seconds(), sides_[1].start_seconds());
    // Peak memory is a process's, so it needs runs of its own.
    const auto is_loner = [&](const std::string& one) {
      return (request_.memory && is_suite()) ||
             (std::isfinite(start) &&
              (benchmarks_.at(one).scheduler.needs_own_run() || sides_[0].is_slow(one) || sides_[1].is_slow(one)));
    };
    if (is_loner(name)) return {name};
    const double most = std::isinf(start) ? INFINITY : std::min(4 * start / pass_seconds(), most_in_a_run);
    const bool together = benchmarks_.at(name).scheduler.wants_together();
    std::set<std::string> group{name};
    for (const size_t subject : due) {
      if (static_cast<double>(group.size()) >= most) break;
      const Benchmark& other = benchmarks_.at(names_[subject]);
      if (other.awaits_run() && other.scheduler.wants_together() == together && !is_loner(names_[subject]))
        group.insert(names_[subject]);
    }
    return {group.begin(), group.end()};
  }

  void measure(const Names& group) {
    Names together;
    std::ranges::copy_if(group, std::back_inserter(together), [&](const std::string& name) {
      Benchmark& benchmark = benchmarks_.at(name);
      const bool has_time = benchmark.together || schedule_ == Schedule::together ||
                            deadline - now() > least_rounds_together * benchmark.round_seconds;
      if (!has_time && benchmark.scheduler.wants_together())
        benchmark.scheduler.rule_out("the budget is too short to start anew together");
      return benchmark.scheduler.wants_together();
    });
    if (!together.empty()) run_together(together);
    Names turns;
    std::ranges::copy_if(group, std::back_inserter(turns),
                         [&](const std::string& name) { return benchmarks_.at(name).rounds.empty(); });
    if (!turns.empty()) take_turns(turns);
  }

  /// Leaves without a round the benchmarks for which it does not count.
  void run_together(const Names& names) {
    // The scheduler woke this thread on an idle CPU, if there is one.
    const RunTerms terms{.patience_seconds = 2 * candidate_patience(sides_), .cpu = std::max(sched_getcpu(), 0)};
    const SideOrder order = random_order();
    const double seconds = sample_seconds(names);
    std::array<Readings, 2> run;
    // Both workers were started by this thread, and so outlive the other.
    auto other = std::async(std::launch::async, [&] { return sides_[order[1]].run(names, seconds, terms); });
    run[order[0]] = sides_[order[0]].run(names, seconds, terms);
    run[order[1]] = other.get();
    for (const std::string& name : names) {
      Benchmark& benchmark = benchmarks_.at(name);
      if (why_untimed(run, name)) {
        benchmark.scheduler.fail_together(names.size() > 1);
      } else if (const ReadingPair readings{run[0].at(name), run[1].at(name)};
                 benchmark.scheduler.add_together(readings)) {
        benchmark.rounds = {readings};
        benchmark.together = true;
      }
    }
  }

  Readings run_alone(GateSide side, const Names& names, double seconds, bool trial = false) {
    const double patience = side == candidate_side ? candidate_patience(sides_) : baseline_patience_seconds;
    return sides_[side].run(names, seconds, {.patience_seconds = patience, .trial = trial});
  }

  void take_turns(const Names& names) {
    const auto round = [&](SideOrder order) {
      Names open = names;
      std::erase_if(open, [&](const std::string& name) { return benchmarks_.at(name).settled.has_value(); });
      if (open.empty()) return;
      const double start = now();
      std::array<Readings, 2> run;
      for (const GateSide side : order) run[side] = run_alone(side, open, sample_seconds(open));
      for (const std::string& name : open) {
        Benchmark& benchmark = benchmarks_.at(name);
        benchmark.round_seconds = now() - start;
        benchmark.settled = why_untimed(run, name);
        if (benchmark.settled && benchmark.settled->verdict == Verdict::skipped && !lack().empty())
          benchmark.settled = Settled(Verdict::unmeasured, "both sides skip it, perhaps for lack of a file: " + lack());
        if (benchmark.settled) continue;
        benchmark.rounds.push_back({run[0].at(name), run[1].at(name)});
        benchmark.scheduler.add_turns(benchmark.rounds.back(), open.size() > 1);
      }
    };
    // A suite's first round is one, since it may turn out to be the last in turns. The baseline goes first, to show how
    // long the candidate may take. In a large suite, more blocks are worth more than balanced ones.
    const auto is_new = [&](const std::string& name) { return benchmarks_.at(name).round_seconds == 0; };
    const bool first = is_suite() && std::ranges::any_of(names, is_new);
    const bool single = first || (is_suite() && static_cast<double>(due.size()) > many_benchmarks);
    LoadMeter meter;
    const Conditions conditions =
        single ? (round(first ? baseline_first : random_order()), meter.take()) : alternate(usual_block_seconds, round);
    for (const std::string& name : names)
      std::tie(benchmarks_.at(name).together, benchmarks_.at(name).conditions) = std::pair(false, conditions);
  }

  CommandSetting setting_;
  const GateRequest& request_ = setting_.request;
  Schedule schedule_ = static_cast<Schedule>(index_among(schedule_names, request_.schedule, "--schedule"));
  CommandSides sides_;
  Listing listing_;
  Names names_;  ///< Of each subject's benchmark.
  std::map<std::string, Benchmark> benchmarks_;
};

}  // namespace

std::unique_ptr<Pairing> pair_commands(const CommandSetting& setting) {
  return std::make_unique<CommandPairing>(setting);
}

}  // namespace tftune
