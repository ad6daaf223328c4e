#include "gate/request.hpp"

#include "base/fail.hpp"
#include "gate/git/bisect.hpp"
#include "gate/net_effect.hpp"
#include "gate/pairings.hpp"
#include "gate/sides/sides.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

/// Of a budget, for timing the problems that did not change.
constexpr double net_effects_share = 0.25;

class Gates {
 public:
  explicit Gates(const GateRequest& request) : request_(request) {}

  GateReport of_kernels() {
    const double deadline = start_budget();
    const Context context({.use_profile = request_.profile.empty(), .on_warning = request_.on_warning});
    if (!request_.profile.empty() && request_.baseline_profile.empty())
      profile_of(context).load({.profile = request_.profile}, true);
    report(*pair_kernels({context, request_, deadline}));
    const bool gpus = std::ranges::any_of(report_.result.findings, [&](const Finding& finding) {
      return finding.name.find(" gpu:") != std::string::npos || finding.name.find(" cuda:") != std::string::npos;
    });
    report_.machine = devices_of(context).machine(gpus);
    return report_;
  }

  GateReport of_commands() {
    report_.machine.cpu = detect_cpu();
    if (!request_.base.empty()) {
      against_base();
    } else if (!request_.baseline_profile.empty()) {
      name_sides("profile", request_.baseline_profile, request_.profile);
      report(*pair(with_profile(request_.baseline_profile), with_profile(request_.profile)));
    } else {
      if (request_.baseline_command.empty()) reject("--cmd requires --base, --baseline-cmd or --baseline-profile");
      name_sides("cmd", request_.baseline_command, request_.command);
      report(*pair({request_.baseline_command}, {request_.command}));
    }
    return report_;
  }

 private:
  /// Returns its end.
  double start_budget() {
    started_ = steady_seconds();
    return started_ + budget_;
  }

  void name_sides(const char* mode, const std::string& baseline, const std::string& candidate) {
    std::tie(report_.mode, report_.baseline) = std::tie(mode, baseline);
    report_.candidate = candidate.empty() ? fmt::format("tftune {}", version()) : candidate;
  }

  /// The pairings that time tftune's own kernels or a spec.
  std::unique_ptr<Pairing> pair_kernels(const GateSetting& setting) {
    if (!request_.baseline_exe.empty()) {
      if (!request_.selection.spec.empty())
        reject("--baseline-exe compares builds of tftune; gate a spec with --baseline or --baseline-profile");
      name_sides("exe", request_.baseline_exe, request_.exe);
      return pair_builds(setting);
    }
    if (!request_.baseline_profile.empty()) {
      name_sides("profile", request_.baseline_profile, request_.profile);
      return pair_profiles(setting);
    }
    if (request_.baseline_results.empty())
      reject("name a baseline with --base, --baseline-cmd, --baseline-exe, --baseline-profile or --baseline");
    name_sides("results", request_.baseline_results, "");
    return pair_results(setting);
  }

  /// The command reads this profile, and tunes nothing that the profile lacks.
  ShellCommand with_profile(const std::filesystem::path& profile) const {
    read_profile(profile);  // The command would run on without a profile that it cannot read.
    return {.text = request_.command,
            .environment = {{"TFTUNE_PROFILE", std::filesystem::absolute(profile)}, {"TFTUNE_AUTOTUNE", "off"}}};
  }

  std::unique_ptr<Pairing> pair(const ShellCommand& baseline, const ShellCommand& candidate,
                                const std::set<std::string>& only = {}) {
    return pair_commands(
        {request_, {baseline, candidate}, start_budget(), report_.machine.cpu.caches.back().size_bytes, only});
  }

  void against_base() {
    Repository repository(request_.workers);
    const std::string base = repository.merge_base(request_.base);
    const bool changed = repository.has_changes();
    name_sides("base", repository.describe(base),
               repository.describe(repository.head()) + (changed ? ", with uncommitted changes" : ""));
    if (base == repository.head() && !changed)
      request_.on_warning("HEAD is the base and has no changes, so both sides are the same code");
    for (const std::string& message : repository.messages(base)) report_.rules.add_trailers(message);
    Sides sides(repository, request_);
    const std::array<ShellCommand, 2> built = sides.build(base);
    report(*pair(built[baseline_side], built[candidate_side]));
    const auto gate_commit = [&](const std::string& commit, const std::set<std::string>& names) {
      try {
        return run(*pair(built[baseline_side], sides.build_step(commit), names), "bisecting: ");
      } catch (const Error& error) {
        throw BuildFailed(error.what());  // It lacks the program, for example.
      }
    };
    if (request_.bisect) bisect(repository, base, gate_commit, report_.result);
  }

  /// `stage` is empty for the gate that is reported.
  GateResult run(Pairing& pairing, const std::string& stage) {
    // A log gets a line for each tenth.
    const auto show = [&](size_t decided, size_t all, const std::string& name) {
      request_.on_status(fmt::format("{}{}% of {} decided", stage, 10 * decided / all * 10, counted(all, "benchmark")),
                         name);
    };
    return run_gate(pairing, {report_.rules, show, request_.workers.under_load, stage.empty()});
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
        request_.on_warning(fmt::format("no benchmark matches '{}: {}' in a commit's message; the first is named '{}'",
                                        accept_trailer, pattern, subjects.front().name));
    }
  }

  void report(Pairing& pairing) {
    for (const std::string& note : pairing.notes()) request_.on_warning(note);
    check_patterns(pairing.subjects());
    if (std::isfinite(budget_)) started_ = pairing.deadline - budget_;  // Later by what a harness spent on building.
    const double deadline = pairing.deadline;
    const bool has_groups =
        std::ranges::any_of(pairing.subjects(), [](const Subject& one) { return !one.group.empty(); });
    if (has_groups && std::isfinite(budget_)) pairing.deadline -= net_effects_share * budget_;
    report_.result = run(pairing, "");
    pairing.deadline = deadline;
    report_.net_effects = net_effects(pairing, report_.result.findings);
    report_.seconds = steady_seconds() - started_;
    report_.harness = pairing.harness();
  }

  const GateRequest& request_;
  GateReport report_{request_.rules};
  /// The rest is for ending the workers and writing the results.
  double budget_ = request_.budget_seconds - std::min(0.03 * request_.budget_seconds, 1.0);
  double started_ = 0;
};

}  // namespace

GateReport run_gates(const GateRequest& request) {
  return request.command.empty() ? Gates(request).of_kernels() : Gates(request).of_commands();
}

}  // namespace tftune
