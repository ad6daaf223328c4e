#include <fmt/format.h>

#include "arguments.hpp"
#include "commands/commands.hpp"
#include "core/fail.hpp"
#include "core/state.hpp"
#include "profile/lookup.hpp"
#include "render/profiles.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

struct ProfileArguments {
  std::vector<std::string> files;
  Selectors selectors;
  bool json = false;
};

std::vector<std::string> files_or_default(const ProfileArguments& arguments) {
  if (!arguments.files.empty()) return arguments.files;
  const std::filesystem::path named = environment_profile_path();
  if (named.empty() && !std::filesystem::exists(user_profile_path())) {
    reject("there is no profile at {}; run `tftune tune`, or name a file", user_profile_path().string());
  }
  return {(named.empty() ? user_profile_path() : named).string()};
}

/// The GPU drivers start only if the profile has entries for a GPU.
const Machine& machine_to_judge(const Context& context, const Profile& profile) {
  const bool any_gpu =
      std::ranges::any_of(profile.sections, [](const Section& section) { return section.hardware.kind == "gpu"; });
  return any_gpu ? context.state().machine_with_gpus() : context.state().cpu_machine;
}

/// `show` and `check` make the same audit, and differ in what they print and return.
Exit review(const ProfileArguments& arguments, bool checking) {
  const Context context({.use_profile = false});
  Json reports = Json::array();
  Exit exit = Exit::success;
  for (const std::string& file : files_or_default(arguments)) {
    const Profile profile = read_profile(file);
    const Machine& machine = machine_to_judge(context, profile);
    const std::vector<SectionAudit> audits = audit(profile, machine);
    if (checking && !audit_faults(audits, machine).empty()) exit = Exit::failed_check;
    if (arguments.json) {
      reports.push_back(audit_json(file, audits, machine));
    } else {
      print(checking ? check_text(file, audits, machine) : show_text(file, audits));
    }
  }
  if (arguments.json) print_json({{"profiles", reports}});
  return exit;
}

/// Without selectors: the problems that the profile holds for this machine.
std::vector<Problem> problems_to_explain(const Context& context, const ProfileArguments& arguments,
                                         const Profile& profile) {
  std::vector<Problem> problems;
  if (!arguments.selectors.names_problems()) {
    for (const SectionAudit& section : audit(profile, machine_to_judge(context, profile))) {
      for (const EntryAudit& entry : section.entries) {
        if (section.match == Match::none || !entry.problem) continue;
        problems.push_back(*entry.problem);
        problems.back().threads = std::min(entry.problem->threads, context.threads());
      }
    }
    if (!problems.empty()) return problems;
  }
  const Workload workload = select_workload(context, arguments.selectors.parse(), Suite::tune, false);
  for (const std::string& note : workload.notes) warn(note);
  std::ranges::transform(workload.jobs, std::back_inserter(problems), &Job::problem);
  return problems;
}

Exit explain(const ProfileArguments& arguments) {
  const std::string file = files_or_default(arguments).front();
  const Profile profile = read_profile(file);
  const Context context({.profile = file, .on_warning = warn});
  Json results = Json::array();
  for (const Problem& problem : problems_to_explain(context, arguments, profile)) {
    const Choice choice = context.choose(problem);
    results.push_back(problem_json(choice.problem));
    results.back().update(
        {{"config", config_json(choice.config)}, {"source", to_string(choice.source)}, {"reason", choice.reason}});
    if (!arguments.json) print(to_string(choice) + "\n");
  }
  if (arguments.json) print_json({{"results", results}});
  return Exit::success;
}

}  // namespace

void add_profile(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<ProfileArguments>();
  CLI::App* parent = app.add_subcommand("profile", "Look into a profile")->require_subcommand(1);
  const auto add = [&](const char* name, const char* help, int most_files, std::function<Exit()> run) {
    CLI::App* parser = parent->add_subcommand(name, help);
    parser->add_option("file", arguments->files, "Default: the one that the library would find")
        ->expected(0, most_files)
        ->check(not_empty());
    parser->add_flag("--json", arguments->json, "Print JSON");
    commands.push_back({parser, std::move(run)});
    return parser;
  };
  constexpr int many = 1 << 20;
  add("show", "List the devices, entries and thresholds", many, [arguments] { return review(*arguments, false); });
  add("check", "Fail unless the profile is valid and serves this machine", many,
      [arguments] { return review(*arguments, true); });
  arguments->selectors.add_to(
      *add("explain", "Say which config a problem gets, and why", 1, [arguments] { return explain(*arguments); }));
}

}  // namespace tftune::app
