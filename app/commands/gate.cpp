#include <charconv>

#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "commands/output.hpp"
#include "render/gate_formats.hpp"
#include "render/terminal.hpp"
#include "runtime/context.hpp"
#include "tune/gate/pairings.hpp"
#include "tune/git/bisect.hpp"

namespace tftune::app {
namespace {

/// In the order of Schedule.
const std::vector<std::string> schedules{"auto", "turns", "together"};

struct GateArguments {
  Selectors selectors;
  std::string baseline_exe, exe, baseline_profile, profile, baseline_results, baseline_command, command;
  std::string base, build;
  std::string harness = "auto", schedule = "auto";
  std::vector<std::string> metrics;
  bool bisect = false;
  bool fresh = false;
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

  ShellCommand in(const Checkout& checkout) const {
    return {.text = arguments_.command, .folder = checkout.folder, .tree = checkout.top};
  }

  std::unique_ptr<Pairing> pair(ShellCommand baseline, ShellCommand candidate, std::set<std::string> only = {}) {
    const auto named = std::ranges::find(harness_kinds(), arguments_.harness, &HarnessKind::name);
    return pair_commands({.baseline = std::move(baseline),
                          .candidate = std::move(candidate),
                          .workers = workers_,
                          .deadline = start_budget(),
                          .threshold = report_.threshold,
                          .cache_bytes = report_.machine.cpu.caches.back().size_bytes,
                          .harness = named != harness_kinds().end() ? *named : nullptr,
                          .schedule = static_cast<Schedule>(index_among(schedules, arguments_.schedule, "--schedule")),
                          .memory = std::ranges::count(arguments_.metrics, "memory") > 0,
                          .only = std::move(only)});
  }

  void against_base() {
    Repository repository({arguments_.build, arguments_.fresh, workers_,
                           [&](const std::string& what) { status_.show("building " + what, ""); }});
    const std::string base = repository.merge_base(arguments_.base);
    std::tie(report_.mode, report_.baseline) = std::pair("base", repository.describe(base));
    const bool changed = repository.has_changes();
    report_.candidate = repository.describe(repository.head()) + (changed ? ", with uncommitted changes" : "");
    if (base == repository.head() && !changed)
      warn("HEAD is the base and has no changes, so both sides are the same code");
    const Checkout after = repository.built_tree();
    if (const std::string& top = after.top;
        (arguments_.command + " " + arguments_.build).find(top) != std::string::npos)
      warn(fmt::format(
          "--cmd or --build names {}, so the base would use your tree too; give paths from the working directory",
          top));
    const Checkout before = repository.built(base);
    report(*pair(in(before), in(after)));
    if (!arguments_.bisect) return;
    const auto gate_commit = [&](const std::string& commit, const std::set<std::string>& names) {
      const Checkout checkout = repository.built(commit);
      try {
        return run(*pair(in(before), in(checkout), names), "bisecting: ");
      } catch (const Error& error) {
        throw BuildFailed(error.what());  // It lacks the program, for example.
      }
    };
    bisect(repository, base, gate_commit, report_.result);
    status_.clear();
  }

  GateResult run(Pairing& pairing, const std::string& stage) {
    const auto show = [&](size_t decided, size_t all, const std::string& name) {
      status_.show(fmt::format("{}{} of {} decided", stage, decided, all), name);
    };
    return run_gate(pairing, {report_.threshold, deadline_, arguments_.allow_missing, show, arguments_.under_load});
  }

  void report(Pairing& pairing) {
    status_.clear();
    for (const std::string& note : pairing.notes()) warn(note);
    report_.result = run(pairing, "");
    status_.clear();
    report_.seconds = steady_seconds() - started_;
    report_.harness = pairing.harness();
  }

  const GateArguments& arguments_;
  GateReport& report_;
  double budget_ = parse_seconds(arguments_.budget);
  double started_ = 0, deadline_ = 0;
  WorkerOptions workers_ = start_measuring(arguments_.under_load);
  StatusLine status_;
};

Exit gate(const GateArguments& arguments) {
  GateReport report{.mode = {}, .baseline = {}, .candidate = {}, .threshold = parse_threshold(arguments.threshold)};
  const std::vector<GateOutput> outputs = parse_outputs(arguments);
  Gates gates(arguments, report);
  arguments.command.empty() ? gates.of_kernels() : gates.of_commands();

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
  add(commands_group, "--build", arguments->build, "CMD", "A shell command that builds either side")->needs(base);
  parser->add_flag("--bisect", arguments->bisect, "Name the first commit of each regression")
      ->group(commands_group)
      ->needs(base);
  parser->add_flag("--fresh", arguments->fresh, "Build the base again, though its build was kept")
      ->group(commands_group)
      ->needs(base);
  add(commands_group, "--harness", arguments->harness, "auto|gbench|pytest|criterion|process", "The suite's framework")
      ->transform(among(harnesses))
      ->needs(command);
  add(commands_group, "--schedule", arguments->schedule, "auto|turns|together",
      "Run the sides in turns, or together on one CPU")
      ->transform(among(schedules))
      ->needs(command);
  add(commands_group, "--metric", arguments->metrics, "time,memory", "memory gates peak memory too")
      ->delimiter(',')
      ->transform(among({"time", "memory"}))
      ->needs(command);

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
