#include "commands/gates.hpp"

#include "base/fail.hpp"
#include "commands/commands.hpp"
#include "gate/git/bisect.hpp"
#include "gate/pairings.hpp"
#include "gate/sides/sides.hpp"
#include "render/terminal.hpp"
#include "runtime/context.hpp"

namespace tftune::app {
namespace {

/// The pairings that time tftune's own kernels or a spec.
std::unique_ptr<Pairing> make_pairing(const GateArguments& arguments, GateSetting setting, GateReport& report) {
  const auto name_sides = [&](const char* mode, const std::string& baseline, const std::string& candidate) {
    std::tie(report.mode, report.baseline) = std::tie(mode, baseline);
    report.candidate = candidate.empty() ? fmt::format("tftune {}", version()) : candidate;
  };
  if (!arguments.baseline_exe.empty()) {
    if (!setting.selection.spec.empty())
      reject("--baseline-exe compares builds of tftune; gate a spec with --baseline or --baseline-profile");
    name_sides("exe", arguments.baseline_exe, arguments.exe);
    if (!arguments.exe.empty()) setting.workers.command.front() = arguments.exe;
    return pair_builds(setting, {arguments.baseline_exe, "worker"}, arguments.profile);
  }
  if (!arguments.baseline_profile.empty()) {
    name_sides("profile", arguments.baseline_profile, arguments.profile);
    return pair_profiles(setting, arguments.baseline_profile, arguments.profile);
  }
  if (arguments.baseline_results.empty())
    reject("name a baseline with --base, --baseline-cmd, --baseline-exe, --baseline-profile or --baseline");
  name_sides("results", arguments.baseline_results, "");
  return pair_results(setting, arguments.baseline_results);
}

/// Runs gates, each with the whole budget, and shows how far they are.
class Gates {
 public:
  Gates(const GateArguments& arguments, GateReport& report) : arguments_(arguments), report_(report) {}

  void of_kernels() {
    const double deadline = start_budget();
    const Context context = arguments_.baseline_profile.empty() ? context_with(arguments_.profile)
                                                                : Context({.use_profile = false, .on_warning = warn});
    report(*make_pairing(arguments_, {context, arguments_.selectors.parse(), workers_, deadline}, report_));
    const bool gpus = std::ranges::any_of(report_.result.findings, [&](const Finding& finding) {
      return finding.name.find(" gpu:") != std::string::npos || finding.name.find(" cuda:") != std::string::npos;
    });
    report_.machine = devices_of(context).machine(gpus);
  }

  void of_commands() {
    report_.machine.cpu = detect_cpu();
    if (!arguments_.base.empty()) return against_base();
    if (!arguments_.baseline_profile.empty()) {
      std::tie(report_.mode, report_.baseline, report_.candidate) =
          std::tie("profile", arguments_.baseline_profile, arguments_.profile);
      return report(*pair(with_profile(arguments_.baseline_profile), with_profile(arguments_.profile)));
    }
    if (arguments_.baseline_command.empty()) reject("--cmd requires --base, --baseline-cmd or --baseline-profile");
    std::tie(report_.mode, report_.baseline, report_.candidate) =
        std::tie("cmd", arguments_.baseline_command, arguments_.command);
    report(*pair({arguments_.baseline_command}, {arguments_.command}));
  }

 private:
  /// The deadline. The rest of the budget is for ending the workers and writing the results.
  double start_budget() {
    started_ = steady_seconds();
    return deadline_ = started_ + budget_ - std::min(0.03 * budget_, 1.0);
  }

  /// The command reads this profile, and tunes nothing that the profile lacks.
  ShellCommand with_profile(const std::filesystem::path& profile) const {
    read_profile(profile);  // The command would run on without a profile that it cannot read.
    return {.text = arguments_.command,
            .environment = {{"TFTUNE_PROFILE", std::filesystem::absolute(profile)}, {"TFTUNE_AUTOTUNE", "off"}}};
  }

  std::unique_ptr<Pairing> pair(ShellCommand baseline, ShellCommand candidate, std::set<std::string> only = {}) {
    const auto named = std::ranges::find(harness_kinds(), arguments_.harness, &HarnessKind::name);
    return pair_commands(
        {.baseline = std::move(baseline),
         .candidate = std::move(candidate),
         .workers = workers_,
         .deadline = start_budget(),
         .threshold = report_.rules.least_threshold(),
         .cache_bytes = report_.machine.cpu.caches.back().size_bytes,
         .harness = named != harness_kinds().end() ? *named : nullptr,
         .schedule = static_cast<Schedule>(index_among(schedule_names, arguments_.schedule, "--schedule")),
         .memory = std::ranges::count(arguments_.metrics, "memory") > 0,
         .only = std::move(only)});
  }

  void against_base() {
    Repository repository(workers_);
    const std::string base = repository.merge_base(arguments_.base);
    std::tie(report_.mode, report_.baseline) = std::pair("base", repository.describe(base));
    const bool changed = repository.has_changes();
    report_.candidate = repository.describe(repository.head()) + (changed ? ", with uncommitted changes" : "");
    if (base == repository.head() && !changed)
      warn("HEAD is the base and has no changes, so both sides are the same code");
    for (const std::string& message : repository.messages(base)) report_.rules.add_trailers(message);
    Sides sides(repository, {.command = arguments_.command,
                             .build = arguments_.build,
                             .shared = arguments_.shared,
                             .fresh = arguments_.fresh,
                             .workers = workers_,
                             .on_build = [&](const std::string& what) { status_.show("building " + what, ""); },
                             .on_warning = warn});
    const std::array<ShellCommand, 2> built = sides.build(base);
    report(*pair(built[0], built[1]));
    if (!arguments_.bisect) return;
    const auto gate_commit = [&](const std::string& commit, const std::set<std::string>& names) {
      try {
        return run(*pair(built[0], sides.build_step(commit), names), "bisecting: ");
      } catch (const Error& error) {
        throw BuildFailed(error.what());  // It lacks the program, for example.
      }
    };
    bisect(repository, base, gate_commit, report_.result);
    status_.clear();
  }

  /// `stage` is empty for the gate that is reported.
  GateResult run(Pairing& pairing, const std::string& stage) {
    // A log gets a line for each tenth.
    const auto show = [&](size_t decided, size_t all, const std::string& name) {
      status_.show(fmt::format("{}{}% of {} decided", stage, 10 * decided / all * 10, counted(all, "benchmark")), name);
    };
    return run_gate(pairing, {report_.rules, pairing.deadline, show, arguments_.under_load, stage.empty()});
  }

  /// A trailer that matches nothing is no error, since a commit's message is hard to change.
  void check_patterns(const std::vector<Subject>& subjects) const {
    if (std::ranges::all_of(subjects, [](const Subject& one) { return one.verdict.has_value(); })) return;
    const auto is_unused = [&](const std::string& pattern) {
      return std::ranges::none_of(subjects, [&](const Subject& one) { return pattern_matches(pattern, one.name); });
    };
    for (const auto& [pattern, threshold] : report_.rules.thresholds) {
      if (is_unused(pattern))
        reject("--threshold: no benchmark matches '{}'; the first is named '{}'", pattern, subjects.front().name);
    }
    for (const std::string& pattern : report_.rules.accepted) {
      if (is_unused(pattern))
        warn(fmt::format("no benchmark matches '{}: {}' in a commit's message; the first is named '{}'", accept_trailer,
                         pattern, subjects.front().name));
    }
  }

  void report(Pairing& pairing) {
    status_.clear();
    for (const std::string& note : pairing.notes()) warn(note);
    check_patterns(pairing.subjects());
    if (std::isfinite(deadline_)) started_ += pairing.deadline - deadline_;  // What a harness spent on building.
    report_.result = run(pairing, "");
    status_.clear();
    report_.seconds = steady_seconds() - started_;
    report_.harness = pairing.harness();
  }

  const GateArguments& arguments_;
  GateReport& report_;
  double budget_ = arguments_.budget.empty() ? INFINITY : parse_seconds(arguments_.budget);
  double started_ = 0, deadline_ = 0;
  WorkerOptions workers_ = start_measuring(arguments_.under_load);
  StatusLine status_;
};

}  // namespace

void run_gates(const GateArguments& arguments, GateReport& report) {
  Gates gates(arguments, report);
  arguments.command.empty() ? gates.of_kernels() : gates.of_commands();
}

}  // namespace tftune::app
