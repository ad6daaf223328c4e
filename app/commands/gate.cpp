#include <charconv>

#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "commands/output.hpp"
#include "render/gate_formats.hpp"
#include "render/terminal.hpp"
#include "runtime/context.hpp"
#include "tune/gate/pairings.hpp"

namespace tftune::app {
namespace {

struct GateArguments {
  Selectors selectors;
  std::string baseline_exe, exe, baseline_profile, profile, baseline_results, baseline_command, command;
  std::string threshold = "5%";
  std::string budget = "60s";
  std::string on_inconclusive = "fail";
  std::vector<std::string> allow_missing, outputs;
  bool under_load = false;
  bool json = false;
};

struct GateOutput {
  const GateFormat* format;
  std::filesystem::path file;
};

/// Rejects a bare number of 1 or more, since it could be a percentage or a ratio.
double parse_threshold(std::string_view typed) {
  const std::string_view text = trim(typed);
  double value = 0;
  const auto [rest, status] = std::from_chars(text.begin(), text.end(), value);
  const std::string_view unit = trim({rest, text.end()});
  if (status != std::errc() || !(value > 0) || !(unit == "%" ? value <= 1000 : unit.empty() && value < 1)) {
    reject("--threshold must be a slowdown above zero and up to 1000%, such as 5% or 0.05; got '{}'", typed);
  }
  return unit.empty() ? value : value / 100;
}

/// Rejects, before any measuring, an output that cannot be written or would overwrite an input or another output.
std::vector<GateOutput> parse_outputs(const GateArguments& arguments) {
  namespace fs = std::filesystem;
  const Selection selection = arguments.selectors.parse();
  std::vector<fs::path> taken{
      arguments.baseline_exe,     arguments.exe,   arguments.baseline_profile, arguments.profile,
      arguments.baseline_results, selection.model, selection.recording,        selection.spec};
  std::vector<GateOutput> outputs;
  for (const std::string& typed : arguments.outputs) {
    const size_t equals = std::min(typed.find('='), typed.size());
    const auto format = std::ranges::find(gate_formats(), lower_case(trim(typed.substr(0, equals))),
                                          [](const GateFormat& known) { return lower_case(known.name); });
    if (format == gate_formats().end() || equals + 1 >= typed.size()) {
      std::vector<std::string> names;
      std::ranges::transform(gate_formats(), std::back_inserter(names), &GateFormat::name);
      reject("--out takes FORMAT=FILE, with a format among {}; got '{}'", fmt::join(names, ", "), typed);
    }
    const fs::path file = typed.substr(equals + 1);
    check_output("--out", file, taken);
    taken.push_back(file);
    outputs.push_back({&*format, file});
  }
  return outputs;
}

/// A shell command that reads this profile, and tunes nothing that the profile lacks.
std::vector<std::string> with_profile(const std::string& command, const std::filesystem::path& profile) {
  read_profile(profile);  // The command would run on without a profile that it cannot read.
  return {
      "env",  "TFTUNE_PROFILE=" + std::filesystem::absolute(profile).string(), "TFTUNE_AUTOTUNE=off", "/bin/sh", "-c",
      command};
}

std::unique_ptr<Pairing> make_pairing(const GateArguments& arguments, GateSetting setting, GateReport& report) {
  const auto name_sides = [&](const char* mode, const std::string& baseline, const std::string& candidate) {
    std::tie(report.mode, report.baseline) = std::tie(mode, baseline);
    report.candidate = candidate.empty() ? fmt::format("tftune {}", version()) : candidate;
  };
  if (!arguments.command.empty() && arguments.baseline_command.empty() && arguments.baseline_profile.empty())
    reject("--cmd requires --baseline-cmd or --baseline-profile");
  if (!arguments.baseline_exe.empty()) {
    if (!setting.selection.spec.empty())
      reject("--baseline-exe compares builds of tftune; gate a spec with --baseline or --baseline-profile");
    name_sides("exe", arguments.baseline_exe, arguments.exe);
    if (!arguments.exe.empty()) setting.workers.command.front() = arguments.exe;
    return pair_builds(setting, {arguments.baseline_exe, "worker"}, arguments.profile);
  }
  if (!arguments.baseline_profile.empty()) {
    name_sides("profile", arguments.baseline_profile, arguments.profile);
    if (arguments.command.empty()) return pair_profiles(setting, arguments.baseline_profile, arguments.profile);
    return pair_commands(with_profile(arguments.command, arguments.baseline_profile),
                         with_profile(arguments.command, arguments.profile), setting.deadline, setting.workers);
  }
  if (!arguments.baseline_results.empty()) {
    name_sides("results", arguments.baseline_results, "");
    return pair_results(setting, arguments.baseline_results);
  }
  if (arguments.baseline_command.empty()) {
    reject("name a baseline with --baseline-exe, --baseline-profile, --baseline or --baseline-cmd");
  }
  name_sides("cmd", arguments.baseline_command, arguments.command);
  return pair_commands({"/bin/sh", "-c", arguments.baseline_command}, {"/bin/sh", "-c", arguments.command},
                       setting.deadline, setting.workers);
}

Exit gate(const GateArguments& arguments) {
  const double start = steady_seconds();
  const double budget = parse_seconds(arguments.budget);
  GateReport report{.mode = {}, .baseline = {}, .candidate = {}, .threshold = parse_threshold(arguments.threshold)};
  const std::vector<GateOutput> outputs = parse_outputs(arguments);
  // The rest of the budget is for ending the workers and writing the results.
  const double deadline = start + budget - std::min(0.03 * budget, 1.0);
  const bool looks_up = arguments.baseline_profile.empty() && arguments.baseline_command.empty();
  const Context context =
      looks_up ? context_with(arguments.profile) : Context({.use_profile = false, .on_warning = warn});
  const auto pairing = make_pairing(
      arguments, {context, arguments.selectors.parse(), start_measuring(arguments.under_load), deadline}, report);
  for (const std::string& note : pairing->notes()) warn(note);

  StatusLine status;
  const auto show = [&](size_t decided, size_t all, const std::string& name) {
    status.show(fmt::format("{} of {} decided", decided, all), name);
  };
  report.result = run_gate(*pairing, {report.threshold, deadline, arguments.allow_missing, show, arguments.under_load});
  status.clear();
  report.seconds = steady_seconds() - start;
  const bool gpus = std::ranges::any_of(report.result.findings, [&](const Finding& finding) {
    return report.mode != "cmd" &&
           (finding.name.find(" gpu:") != std::string::npos || finding.name.find(" cuda:") != std::string::npos);
  });
  report.machine = devices_of(context).machine(gpus);

  print(arguments.json ? dump(gate_json(report), 2) + "\n" : gate_text(report));
  std::fflush(stdout);
  for (const GateOutput& output : outputs) write_output(output.file, output.format->render(report));
  if (const std::string warning = gate_warning(report); arguments.json && !warning.empty()) warn(warning);
  if (report.result.verdict == Verdict::regression) return Exit::failed_check;
  if (report.result.verdict == Verdict::pass) return Exit::success;
  if (!report.result.comparable) {
    const auto unmeasured =
        std::ranges::find_if(report.result.findings, [](const Finding& one) { return one.verdict != Verdict::pass; });
    warn(fmt::format("nothing could be compared; {}: {}", unmeasured->name, unmeasured->note));
    return Exit::inconclusive;
  }
  if (arguments.on_inconclusive == "fail") return Exit::inconclusive;
  warn("the gate was inconclusive: a slowdown as large as the threshold was neither confirmed nor ruled out");
  return Exit::success;
}

}  // namespace

void add_gate(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<GateArguments>();
  CLI::App* parser =
      app.add_subcommand("gate", "Fail if a build, a profile or any program got slower than its baseline");
  const auto add = [&](const char* group, const char* name, auto& value, const char* type, const char* help) {
    return add_value(*parser, name, value, type, help)->group(group);
  };
  const char* const baseline = "Baseline (one of)";
  const std::array baselines{
      add(baseline, "--baseline-exe", arguments->baseline_exe, "OLD", "Another build of tftune"),
      add(baseline, "--baseline-profile", arguments->baseline_profile, "OLD", "A profile; --profile names the new one"),
      add(baseline, "--baseline", arguments->baseline_results, "RESULTS", "What `bench --json` saved on this hardware"),
      add(baseline, "--baseline-cmd", arguments->baseline_command, "CMD", "A shell command; --cmd names the new one")};
  for (CLI::Option* one : baselines) {
    for (CLI::Option* other : baselines) {
      if (one != other) one->excludes(other);
    }
  }
  const auto [old_exe, old_profile, old_results, old_command] = baselines;
  add("Candidate", "--exe", arguments->exe, "NEW", "Default: this executable")->needs(old_exe);
  CLI::Option* profile =
      add("Candidate", "--profile", arguments->profile, "NEW", "Default: the one that the library would find");
  old_profile->needs(profile);
  CLI::Option* command =
      add("Candidate", "--cmd", arguments->command, "CMD", "Timed whole, unless it prints `tftune-time-ns: [NAME] N`");
  old_command->excludes(profile)->needs(command);

  add("Verdict", "--threshold", arguments->threshold, "5%", "The slowdown that matters");
  add("Verdict", "--budget", arguments->budget, "60s", "The most time to take");
  add("Verdict", "--allow-missing", arguments->allow_missing, "NAME",
      "A benchmark that may be missing: its name, or the first words of it");
  add("Verdict", "--on-inconclusive", arguments->on_inconclusive, "fail|warn",
      "warn exits with 0 when noise makes the result inconclusive")
      ->transform(CLI::IsMember({"fail", "warn"}, CLI::ignore_case).description(""));
  add_under_load(*parser, arguments->under_load)->group("Verdict");
  add("Output", "--out", arguments->outputs, "FORMAT=FILE",
      "json, markdown, junit, csv, gbench, gbench-baseline or customSmallerIsBetter");
  parser->add_flag("--json", arguments->json, "Print JSON")->group("Output");
  arguments->selectors.add_to(*parser);
  for (CLI::Option* option : parser->get_options()) {
    if (option->get_group() == "Selectors") command->excludes(option);
  }
  commands.push_back({parser, [arguments] { return gate(*arguments); }});
}

}  // namespace tftune::app
