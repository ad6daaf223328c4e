#include "render/gate.hpp"
#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "commands/output.hpp"
#include "gate/schedule.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

/// With the options that are yet to be parsed, and those that concern only the output.
struct GateArguments : GateRequest {
  Selectors selectors;
  std::vector<std::string> metrics, thresholds, outputs;
  std::string budget;
  std::string on_inconclusive = "fail";
  bool under_load = false;
  bool json = false;
};

struct GateOutput {
  const GateFormat* format;
  std::filesystem::path file;
};

/// Rejects, before any measuring, an output that cannot be written or would overwrite an input or another output.
std::vector<GateOutput> parse_outputs(const GateArguments& arguments) {
  namespace fs = std::filesystem;
  const Selection& selection = arguments.selection;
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

Exit gate(GateArguments arguments) {
  for (const std::string& typed : arguments.thresholds) arguments.rules.add_threshold(typed);
  arguments.selection = arguments.selectors.parse();
  const std::vector<GateOutput> outputs = parse_outputs(arguments);
  if (!arguments.budget.empty()) arguments.budget_seconds = parse_seconds(arguments.budget);
  arguments.memory = std::ranges::count(arguments.metrics, "memory") > 0;
  arguments.workers = start_measuring(arguments.under_load);
  StatusLine status;
  arguments.on_status = std::bind_front(&StatusLine::show, &status);
  arguments.on_warning = warn;
  const GateReport report = run_gates(arguments);
  status.clear();

  print(arguments.json ? dump(gate_json(report), 2) + "\n" : gate_text(report, output_width()));
  std::fflush(stdout);
  for (const GateOutput& output : outputs) write_output(output.file, output.format->render(report));
  if (const std::string warning = gate_warning(report); arguments.json && !warning.empty()) warn(warning);
  if (report.result.verdict == Verdict::regression) return Exit::failed_check;
  if (report.result.verdict == Verdict::pass) return Exit::success;
  if (!report.result.comparable) {
    const std::vector<Finding>& findings = report.result.findings;
    auto first = std::ranges::find_if(findings, &Finding::uncompared);
    if (first == findings.end())
      first = std::ranges::find_if(findings, [](const Finding& one) { return one.verdict != Verdict::pass; });
    warn(fmt::format("not compared: {}: {}", first->name, first->note));
    return Exit::inconclusive;
  }
  if (arguments.on_inconclusive == "fail") return Exit::inconclusive;
  warn("the gate was inconclusive: a slowdown as large as the threshold was neither confirmed nor ruled out");
  return Exit::success;
}

}  // namespace

void add_gate(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<GateArguments>();
  CLI::App* parser = app.add_subcommand(
      "gate", "Fail if a benchmark suite, any program, a build or a profile got slower than its baseline");
  const auto add = [&](const char* group, const char* name, auto& value, const char* type, const char* help) {
    return add_value(*parser, name, value, type, help)->group(group);
  };
  const char* const baseline = "Baseline (one of)";
  const std::array baselines{
      add(baseline, "--base", arguments->base, "REF",
          "A git branch or commit; --cmd runs in its merge base with HEAD, and here"),
      add(baseline, "--baseline-exe", arguments->baseline_exe, "OLD", "Another build of tftune"),
      add(baseline, "--baseline-profile", arguments->baseline_profile, "OLD", "A profile; --profile names the new one"),
      add(baseline, "--baseline", arguments->baseline_results, "RESULTS", "What `bench --json` saved on this hardware"),
      add(baseline, "--baseline-cmd", arguments->baseline_command, "CMD", "A shell command; --cmd names the new one")};
  for (CLI::Option* one : baselines) {
    for (CLI::Option* other : baselines) {
      if (one != other) one->excludes(other);
    }
  }
  const auto [base, old_exe, old_profile, old_results, old_command] = baselines;
  add("Candidate", "--exe", arguments->exe, "NEW", "Default: this executable")->needs(old_exe);
  CLI::Option* profile =
      add("Candidate", "--profile", arguments->profile, "NEW", "Default: the one that the library would find");
  old_profile->needs(profile);
  CLI::Option* command =
      add("Candidate", "--cmd", arguments->command, "CMD", "A benchmark suite, or any shell command");
  for (CLI::Option* needing : {base, old_command}) needing->excludes(profile)->needs(command);
  command->excludes(old_exe)->excludes(old_results);

  const char* const commands_group = "Commands";
  const auto among = [](const std::vector<std::string>& names) {
    return CLI::IsMember(names, CLI::ignore_case).description("");
  };
  std::vector<std::string> harnesses{"auto"};
  for (const HarnessKind* kind : harness_kinds()) harnesses.emplace_back(kind->name);
  const std::string harness_help = fmt::format("The suite's framework: {}", fmt::join(harnesses, ", "));
  add(commands_group, "--build", arguments->build, "CMD", "A shell command that builds either side")->needs(base);
  add(commands_group, "--share", arguments->shared, "PATH",
      "An ignored file or folder that both sides need, such as data")
      ->needs(base);
  parser->add_flag("--bisect", arguments->bisect, "Name the first commit of each regression")
      ->group(commands_group)
      ->needs(base);
  parser->add_flag("--fresh", arguments->fresh, "Build both sides from nothing")->group(commands_group)->needs(base);
  add(commands_group, "--harness", arguments->harness, "NAME", harness_help.c_str())
      ->transform(among(harnesses))
      ->needs(command);
  add(commands_group, "--schedule", arguments->schedule, "auto|turns|together",
      "Run the sides in turns, or together on one CPU")
      ->transform(among(schedule_names))
      ->needs(command);
  add(commands_group, "--metric", arguments->metrics, "time,memory", "memory gates peak memory too")
      ->delimiter(',')
      ->transform(among({"time", "memory"}))
      ->needs(command);

  add("Verdict", "--threshold", arguments->thresholds, "[PATTERN=]5%",
      "The slowdown that matters: to all benchmarks, or to those that match");
  add("Verdict", "--budget", arguments->budget, "TIME",
      "The most time to take, builds aside. Default: by the suite's size");
  add("Verdict", "--allow-missing", arguments->rules.excused, "PATTERN",
      "Benchmarks that may be gone, or not compared: a name or its first words, with * for any text");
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
  parser->footer(R"(Examples:
  tftune gate --base main --cmd build/benchmarks \
    --build 'cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build'
  tftune gate --base main --cmd 'pytest benchmarks' --threshold 2% --threshold '*disk*=20%'
  tftune gate --base main --cmd 'go test -bench . ./...' --bisect
  tftune gate --baseline-profile old.json --profile new.json

A line "Tftune-Accept: PATTERN" in a commit's message accepts an intended regression.
Exit codes: 0 all was compared and passed, 1 a failure, 2 bad usage, 3 not all was decided.)");
  commands.push_back({parser, [arguments] { return gate(*arguments); }});
}

}  // namespace tftune::app
