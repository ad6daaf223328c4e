// Two programs, run in turn. Each name under which they print a time is a benchmark; without one, the whole process is.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "tune/gate/pairings.hpp"
#include "tune/measure/contained.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

constexpr size_t most_command_benchmarks = 10000;

using NamedTimes = std::map<std::string, double>;

class CommandPairing final : public Pairing {
 public:
  CommandPairing(std::vector<std::string> baseline, std::vector<std::string> candidate, double deadline,
                 const WorkerOptions& workers)
      : commands_{std::move(baseline), std::move(candidate)}, deadline_(deadline), workers_(workers) {
    // These runs fill the page cache and reveal the benchmarks' names; their times do not count.
    try {
      const NamedTimes before = run(false);
      const NamedTimes after = run(true);
      for (const auto& [name, ns] : after) {
        subjects_.push_back(before.contains(name) ? Subject{name}
                                                  : Subject{name, Verdict::added, "the baseline does not print it"});
      }
      for (const auto& [name, ns] : before) {
        if (!after.contains(name)) subjects_.push_back({name, Verdict::missing, "only the baseline has it"});
      }
    } catch (const Settled& settled) {
      subjects_ = {{whole_process, settled.verdict, settled.what()}};
    } catch (const Stopped& stop) {
      if (stop.interrupted) throw;
      subjects_ = {{whole_process, Verdict::unmeasured, "the budget ended before each command had run once"}};
    }
  }

  void start_pass() override { runs_.clear(); }

  /// One pass's runs serve all subjects.
  Round measure_block(size_t subject) override {
    if (failure_) throw Settled(*failure_);
    if (runs_.empty()) take_runs();
    std::vector<double> times;
    std::vector<double> logs;
    const std::string& name = subjects_[subject].name;
    if (bad_times_.contains(name)) throw Settled(Verdict::unmeasured, bad_times_.at(name));
    for (const auto& [before, after] : runs_) {
      if (!after.contains(name)) throw Settled(Verdict::missing, "the candidate printed it in some runs only");
      if (!before.contains(name)) throw Settled(Verdict::unmeasured, "the baseline printed it in some runs only");
      times.push_back(before.at(name));
      logs.push_back(std::log(after.at(name) / before.at(name)));
    }
    // A program's own times may scatter, so use medians: the minimum would hide a slower typical time.
    return {median(times), median(times) * std::exp(median(logs)), conditions_};
  }

 private:
  static constexpr const char* whole_process = "whole process";

  void take_runs() {
    try {
      conditions_ = alternate(usual_block_seconds, [&](bool candidate_first) {
        auto& times = runs_.emplace_back();
        for (const bool candidate : {candidate_first, !candidate_first}) times[candidate ? 1 : 0] = run(candidate);
      });
    } catch (const Settled& settled) {
      failure_ = settled;
      throw;
    }
  }

  NamedTimes run(bool candidate) {
    const double left = deadline_ - now();
    const double patience = candidate ? 5 + 50 * longest_baseline_seconds_ : left;
    const CommandResult result = workers_.run(commands_[candidate ? 1 : 0], std::min(left, patience));
    if (result.timed_out && left <= patience) throw Stopped(false);
    const char* const who = candidate ? "candidate" : "baseline";
    // The shell's codes for a program that it cannot find or run.
    if (const int code = result.exit_code.value_or(0); code == 126 || code == 127)
      reject("the {} cannot be run: {}", who, result.failure);
    if (result.left_processes && result.failure.empty())
      reject("the {} cannot be timed: {}", who, left_processes_message);
    if (!result.failure.empty()) {
      throw Settled(candidate ? Verdict::wrong : Verdict::unmeasured,
                    fmt::format("the {} failed: {}", who, result.failure));
    }
    if (result.printed_ns.size() + result.bad_times.size() > most_command_benchmarks) {
      reject("the {} prints times under more than {} names", who, most_command_benchmarks);
    }
    if (!candidate) longest_baseline_seconds_ = std::max(longest_baseline_seconds_, result.wall_ns * 1e-9);
    NamedTimes times;
    const auto shown = [](const std::string& name) { return name.empty() ? "own time" : name; };
    for (const auto& [name, printed] : result.printed_ns) times[shown(name)] = median(printed);
    for (const auto& [name, fault] : result.bad_times) {
      times[shown(name)] = NAN;
      bad_times_.try_emplace(shown(name), fmt::format("the {} has no time for it: {}", who, fault));
    }
    return times.empty() ? NamedTimes{{whole_process, result.wall_ns}} : times;
  }

  std::array<std::vector<std::string>, 2> commands_;
  double deadline_;
  WorkerPool workers_;
  double longest_baseline_seconds_ = 0;
  std::vector<std::array<NamedTimes, 2>> runs_;
  Conditions conditions_;  ///< Of those runs.
  std::map<std::string, std::string> bad_times_;
  std::optional<Settled> failure_;
};

}  // namespace

std::unique_ptr<Pairing> pair_commands(const std::vector<std::string>& baseline,
                                       const std::vector<std::string>& candidate, double deadline,
                                       const WorkerOptions& workers) {
  return std::make_unique<CommandPairing>(baseline, candidate, deadline, workers);
}

}  // namespace tftune
