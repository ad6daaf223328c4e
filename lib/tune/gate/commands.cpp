// Two commands, whose benchmarks a Harness lists and runs.
#include <sched.h>

#include <future>

#include "base/fail.hpp"
#include "tune/gate/pairings.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

constexpr size_t most_command_benchmarks = 10000;

/// Going together starts a benchmark's series anew, which pays only if there is time for this many more rounds.
constexpr double least_rounds_together = 6;

using Names = std::vector<std::string>;
using State = Reading::State;

struct CommandSide {
  CommandSide(const char* name, const ShellCommand& command, const CommandSetting& setting)
      : program(name, command, setting.workers, setting.deadline, setting.memory) {}

  /// Gives each of the names a reading, unless the program ran to its end without it.
  Readings run(const Names& names, Clock clock, bool filters) {
    std::string failure;
    Readings readings = harness->run(names, clock, 0.025, failure);
    for (const std::string& name : names) {
      if (failure.empty() || readings.contains(name)) continue;
      if (filters && names.size() > 1) {
        readings.merge(run({name}, clock, filters));  // One benchmark's crash must not be blamed on those after it.
      } else {
        readings[name] = {State::failed, failure};
      }
    }
    for (auto& [name, reading] : readings) {
      if (reading.state == State::timed && !(reading.ns > 0 && std::isfinite(reading.ns)))
        reading = {State::unreadable, fmt::format("its time is {}", reading.ns)};
    }
    return readings;
  }

  Program program;
  std::unique_ptr<Harness> harness;
};

/// Nothing if both sides have a time.
std::optional<Settled> why_untimed(const std::array<Readings, 2>& run, const std::string& name) {
  const auto state = [&](size_t side) {
    return run[side].contains(name) ? std::optional(run[side].at(name).state) : std::nullopt;
  };
  const auto note = [&](size_t side) { return run[side].at(name).note; };
  if (state(0) == State::failed) return Settled(Verdict::unmeasured, "the baseline failed: " + note(0));
  if (state(1) == State::failed) return Settled(Verdict::wrong, "the candidate failed: " + note(1));
  if (state(0) == State::skipped)
    return Settled(Verdict::skipped, (state(1) == State::skipped ? "" : "by the baseline: ") + note(0));
  if (state(1) == State::skipped) return Settled(Verdict::missing, "only the candidate skips it: " + note(1));
  if (!state(0) && !state(1)) return Settled(Verdict::unmeasured, "neither side reported it when asked to run it");
  for (const size_t side : {1, 0}) {
    const std::string who = side == 1 ? "the candidate" : "the baseline";
    if (state(side) == State::unreadable)
      return Settled(Verdict::unmeasured, fmt::format("{} has no time for it: {}", who, note(side)));
    if (!state(side))
      return Settled(side == 1 ? Verdict::missing : Verdict::unmeasured, who + " reported it in some runs only");
  }
  return std::nullopt;
}

class CommandPairing final : public Pairing {
 public:
  explicit CommandPairing(const CommandSetting& setting)
      : setting_(setting),
        sides_{CommandSide("baseline", setting.baseline, setting_),
               CommandSide("candidate", setting.candidate, setting_)} {
    try {
      add_subjects();
    } catch (const Settled& settled) {
      subjects_ = {{whole_name(), settled.verdict, settled.what()}};
    } catch (const Stopped& stop) {
      if (stop.interrupted) throw;
      subjects_ = {{whole_name(), Verdict::unmeasured, "the budget ended before each command had run once"}};
    }
  }

  std::string harness() const override { return std::string(kind_->name); }

  void start_pass() override {
    for (auto& [name, benchmark] : benchmarks_) benchmark.rounds.clear();
  }

  /// One pass's runs serve a benchmark's time and its memory, and all the benchmarks that share them.
  Round measure_block(size_t subject) override {
    Benchmark& benchmark = benchmarks_.at(names_[subject]);
    if (benchmark.rounds.empty() && !benchmark.settled) measure(group_of(names_[subject]));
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

 private:
  struct Benchmark {
    Scheduler scheduler;
    std::vector<ReadingPair> rounds{};  ///< Of this pass.
    bool together = false;
    Conditions conditions{};
    double round_seconds = 0;  ///< 0 until the baseline has run it.
    std::optional<Settled> settled{};
  };

  bool is_suite() const { return kind_ != &process_harness; }
  std::string whole_name() const { return is_suite() ? "the suite" : whole_process; }

  std::array<Names, 2> list() {
    std::array<Names, 2> lists;
    for (const size_t index : {0, 1}) {
      CommandSide& side = sides_[index];
      side.harness = kind_->make(side.program);
      side.program.keeps_output = side.program.on_trial = true;
      // `cargo bench` builds as it lists, so only a plain program's first run has a limit.
      side.program.patience_seconds = index == 1 && !is_suite() ? patience() : INFINITY;
      try {
        lists[index] = side.harness->list();
      } catch (const ListingFailed& failure) {
        throw Settled(index == 1 ? Verdict::wrong : Verdict::unmeasured,
                      fmt::format("the {} failed: {}", side.program.side, failure.what()));
      }
      side.program.keeps_output = side.program.on_trial = false;
      if (lists[index].size() > most_command_benchmarks)
        reject("the {} has benchmarks under more than {} names", side.program.side, most_command_benchmarks);
    }
    return lists;
  }

  /// A command may only look like a suite, as `make pytest` does, or run tests that are no benchmarks.
  std::array<Names, 2> list_or_fall_back() {
    const bool guessed = is_suite() && setting_.harness == nullptr;
    try {
      std::array<Names, 2> lists = list();
      if (!is_suite() || !lists[0].empty() || !lists[1].empty()) return lists;
      if (!guessed || kind_ != &pytest_harness) reject("the {} suite lists no benchmark", kind_->title);
      fallback_ = "no test uses pytest-benchmark's fixture, so the whole process is timed";
    } catch (const Settled& settled) {
      if (!guessed || settled.verdict != Verdict::unmeasured) throw;
      fallback_ = fmt::format("the whole process is timed, since it does not list {}'s benchmarks: {}", kind_->title,
                              settled.what());
    }
    kind_ = &process_harness;
    return list();
  }

  void add_subjects() {
    const std::array<Names, 2> lists = list_or_fall_back();
    const std::string note = setting_.harness != nullptr ? "" : fallback_;
    if (!note.empty()) notes_.insert(note);
    const std::set<std::string> before(lists[0].begin(), lists[0].end());
    std::set<std::string> after;
    for (const std::string& name : lists[1]) {
      if (!after.insert(name).second) {
        notes_.insert(fmt::format("several benchmarks are named {}, and only the first is gated", name));
      } else if (before.contains(name)) {
        add({.name = name, .note = note}, name);
        if (setting_.memory && is_suite()) add_memory(name);
      } else {
        add({name, Verdict::added, "only the candidate has it"}, name);
      }
    }
    if (setting_.memory && !is_suite()) add_memory(whole_process);
    for (const std::string& name : before) {
      if (!after.contains(name)) add({name, Verdict::missing, "only the baseline has it"}, name);
    }
  }

  void add_memory(const std::string& name) { add({.name = name + " (peak memory)", .metric = Metric::memory}, name); }

  void add(Subject subject, const std::string& name) {
    if (!setting_.only.empty() && !setting_.only.contains(subject.name)) return;
    subjects_.push_back(std::move(subject));
    names_.push_back(name);
    benchmarks_.try_emplace(name, Benchmark{Scheduler(setting_.schedule, setting_.threshold, setting_.cache_bytes)});
  }

  double patience() const { return 5 + 50 * sides_[0].program.longest_seconds; }

  /// The benchmarks that one run takes along with this one. Peak memory is a process's, so it needs runs of its own.
  Names group_of(const std::string& name) const {
    if (std::isfinite(sides_[1].harness->start_seconds) || (setting_.memory && is_suite())) return {name};
    std::set<std::string> group{name};
    for (const size_t subject : due) {
      if (!benchmarks_.at(names_[subject]).settled) group.insert(names_[subject]);
    }
    return {group.begin(), group.end()};
  }

  void measure(const Names& group) {
    Names together;
    std::ranges::copy_if(group, std::back_inserter(together), [&](const std::string& name) {
      Benchmark& benchmark = benchmarks_.at(name);
      const bool has_time = benchmark.together || setting_.schedule == Schedule::together ||
                            setting_.deadline - now() > least_rounds_together * benchmark.round_seconds;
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
    const int cpu = sched_getcpu();  // The scheduler woke this thread on an idle CPU, if there is one.
    for (CommandSide& side : sides_)
      std::tie(side.program.cpu, side.program.patience_seconds) = std::pair(cpu, 2 * patience());
    const size_t first = toss() ? 1 : 0;
    std::array<Readings, 2> run;
    // Both workers were started by this thread, and so outlive the other.
    auto other = std::async(std::launch::async, [&] { return sides_[1 - first].run(names, Clock::cpu, false); });
    run[first] = sides_[first].run(names, Clock::cpu, false);
    run[1 - first] = other.get();
    for (const std::string& name : names) {
      Benchmark& benchmark = benchmarks_.at(name);
      if (why_untimed(run, name)) {
        benchmark.scheduler.rule_out("the two sides fail when they run at once");
      } else if (const ReadingPair readings{run[0].at(name), run[1].at(name)};
                 benchmark.scheduler.add_together(readings)) {
        benchmark.rounds = {readings};
        benchmark.together = true;
      }
    }
  }

  void take_turns(const Names& names) {
    const auto is_new = [&](const std::string& name) { return benchmarks_.at(name).round_seconds == 0; };
    const bool trial = is_suite() && std::ranges::any_of(names, is_new);
    const auto round = [&](bool candidate_first) {
      Names open = names;
      std::erase_if(open, [&](const std::string& name) { return benchmarks_.at(name).settled.has_value(); });
      if (open.empty()) return;
      const size_t first = candidate_first ? 1 : 0;
      const double start = now();
      std::array<Readings, 2> run;
      for (const size_t index : {first, 1 - first}) {
        sides_[index].program.cpu = -1;
        sides_[index].program.patience_seconds = index == 1 ? patience() : INFINITY;
        sides_[index].program.on_trial = trial;
        run[index] = sides_[index].run(open, Clock::wall, is_suite());
        sides_[index].program.on_trial = false;
      }
      for (const std::string& name : open) {
        Benchmark& benchmark = benchmarks_.at(name);
        benchmark.round_seconds = now() - start;
        benchmark.settled = why_untimed(run, name);
        if (!benchmark.settled)
          benchmark.scheduler.add_turns(benchmark.rounds.emplace_back(ReadingPair{run[0].at(name), run[1].at(name)}));
      }
    };
    // A suite's first round is one, since it may turn out to be the last in turns. The baseline goes first, to show how
    // long the candidate may take.
    LoadMeter meter;
    const Conditions conditions = trial ? (round(false), meter.take()) : alternate(usual_block_seconds, round);
    for (const std::string& name : names)
      std::tie(benchmarks_.at(name).together, benchmarks_.at(name).conditions) = std::pair(false, conditions);
  }

  static const HarnessKind* recognised(const ShellCommand& command) {
    return *std::ranges::find_if(
        harness_kinds(), [last = LastCommand(command)](const HarnessKind* kind) { return kind->recognises(last); });
  }

  CommandSetting setting_;
  const HarnessKind* kind_ = setting_.harness != nullptr ? setting_.harness : recognised(setting_.candidate);
  std::array<CommandSide, 2> sides_;
  std::string fallback_;  ///< Why a command that looked like a suite is timed as a process.
  Names names_;           ///< Of each subject's benchmark.
  std::map<std::string, Benchmark> benchmarks_;
};

}  // namespace

std::unique_ptr<Pairing> pair_commands(const CommandSetting& setting) {
  return std::make_unique<CommandPairing>(setting);
}

}  // namespace tftune
