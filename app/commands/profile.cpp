#include "base/fail.hpp"
#include "commands/arguments.hpp"
#include "commands/commands.hpp"
#include "problem/text.hpp"
#include "profile/format.hpp"
#include "profile/store.hpp"
#include "render/machine.hpp"
#include "render/profiles.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

struct ProfileArguments {
  std::vector<std::string> files;
  Selectors selectors;
  std::vector<std::string> machines;
  std::vector<std::string> names;
  std::string output;
  bool covers = false;
  bool exact = false;
  bool all = false;
  bool exit_code = false;
  bool json = false;
};

std::vector<std::string> files_or_default(const ProfileArguments& arguments) {
  if (!arguments.files.empty()) return arguments.files;
  const std::filesystem::path file = usual_profile_path();
  if (!std::filesystem::exists(file))
    reject("there is no profile at {}; run `tftune tune`, or name a file", file.string());
  return {file.string()};
}

/// The devices of this machine, or of the one that --machine describes.
Devices devices_to_judge(const ProfileArguments& arguments) {
  if (arguments.machines.empty()) return {};
  const Machine machine = read_machine(arguments.machines.front());
  return Devices(machine.cpu, &machine.gpus, &machine.cuda_gpus);
}

/// The GPU drivers start only if the profile has entries for a GPU.
const Machine& machine_to_judge(const Devices& judged, const Hardware& stored) {
  return judged.machine(stored.kind == "gpu");
}

SectionFilter serves(const Devices& judged) {
  return [&](const Hardware& stored) { return match_any(stored, machine_to_judge(judged, stored)) != Match::none; };
}

struct Review {
  Profile serving;  ///< The sections for the machine.
  std::vector<std::string> faults;
};

/// Shows each section to `visit` as it is read, so that a fleet's profile is never held whole.
Review review(const Devices& judged, const std::string& file, const std::function<void(const SectionAudit&)>& visit) {
  Review result;
  read_sections(file, [&](Section section) {
    const SectionAudit audited = audit(section, machine_to_judge(judged, section.hardware));
    visit(audited);
    std::ranges::move(audit_faults(audited), std::back_inserter(result.faults));
    if (audited.match != Match::none && !section.entries.empty()) result.serving.sections.push_back(std::move(section));
  });
  if (result.serving.sections.empty()) {
    result.faults.push_back(fmt::format("no entry is for this machine, {}", to_string(hardware_of(judged.cpu()))));
  }
  return result;
}

std::vector<Job> selected_jobs(const Devices& judged, const Selectors& selectors) {
  Workload workload = select_workload(judged, selectors.parse(), false);
  for (const std::string& note : workload.notes) warn(note);
  return std::move(workload.jobs);
}

std::vector<Lookup> look_up_jobs(const Devices& judged, const Profile& profile, const std::vector<Job>& jobs) {
  std::vector<Lookup> lookups(jobs.size());
  std::ranges::transform(jobs, lookups.begin(), [&](const Job& job) {
    return look_up(profile, judged.machine_for(job.problem), job.tunable->op(), job.problem);
  });
  return lookups;
}

/// Looks up each problem for which the profile has an entry on this machine.
std::vector<Lookup> look_up_entries(const Devices& judged, const Profile& serving) {
  std::vector<Lookup> lookups;
  std::set<Problem> seen;
  for (const Section& section : serving.sections) {
    const Machine& machine = machine_to_judge(judged, section.hardware);
    for (const EntryAudit& audited : audit(section, machine).entries) {
      if (!audited.problem) continue;
      Problem problem = *audited.problem;
      if (!audited.unknown_op) problem.threads = std::min(problem.threads, judged.most_threads);
      if (!seen.insert(problem).second) continue;
      if (!audited.unknown_op) {
        lookups.push_back(look_up(serving, machine, require_op(problem.op), problem));
        continue;
      }
      const std::string remarks = remarks_on(audited.entry->evidence);
      const std::string reason = "as stored; " + unknown_op_text(problem) + (remarks.empty() ? "" : "; " + remarks);
      lookups.push_back({{problem, audited.entry->config, Source::exact, reason}, audited.entry});
    }
  }
  return lookups;
}

Exit show_profiles(const ProfileArguments& arguments) {
  const Devices judged = devices_to_judge(arguments);
  Json reports = Json::array();
  for (const std::string& file : files_or_default(arguments)) {
    Json devices = Json::array();
    std::vector<std::string> texts;
    const Review reviewed = review(judged, file, [&](const SectionAudit& section) {
      arguments.json ? devices.push_back(audit_json(section, true)) : texts.push_back("\n" + show_text(section));
    });
    if (arguments.json) {
      reports.push_back({{"file", file}, {"devices", std::move(devices)}, {"errors", reviewed.faults}});
    } else {
      print(fmt::format("{}: {}\n", file, counted(texts.size(), "device")));
      std::ranges::for_each(texts, print);
    }
  }
  if (arguments.json) print_json({{"profiles", std::move(reports)}});
  return Exit::success;
}

Exit check_profiles(const ProfileArguments& arguments, const CLI::App& parser) {
  const bool with_workload = arguments.covers || arguments.exact ||
                             std::ranges::count(parser.parse_order(), "Selectors", &CLI::Option::get_group) > 0;
  const Devices judged = devices_to_judge(arguments);
  const std::vector<Job> jobs = with_workload ? selected_jobs(judged, arguments.selectors) : std::vector<Job>{};
  Json reports = Json::array();
  Exit exit = Exit::success;
  for (const std::string& file : files_or_default(arguments)) {
    Json devices = Json::array();
    std::string text;
    auto [serving, faults] = review(judged, file, [&](const SectionAudit& section) {
      if (arguments.json) devices.push_back(audit_json(section, section.match != Match::none));
      text += audit_text(section);
    });
    const std::vector<Lookup> lookups = look_up_jobs(judged, serving, jobs);
    for (size_t index = 0; index < jobs.size(); ++index) {
      const Problem& problem = jobs[index].problem;
      const Lookup& found = lookups[index];
      // The audit of the whole profile reports the faults of built-in ops.
      if (!found.fault.empty() && find_op(problem.op) == nullptr) faults.push_back(found.fault);
      const bool covered = covers(serving, judged.machine_for(problem), jobs[index].tunable->op(), problem);
      if (arguments.exact ? found.choice.source == Source::exact : covered) continue;
      faults.push_back(fmt::format("{} on {} {}", short_name(problem), place_of(problem),
                                   covered ? "has no entry of its own" : "is not covered"));
    }
    if (!faults.empty()) exit = Exit::failed_check;
    if (arguments.json) {
      reports.push_back({{"file", file},
                         {"ok", faults.empty()},
                         {"devices", devices},
                         {"coverage", lookups_json(lookups)},
                         {"errors", faults}});
      continue;
    }
    print(text + coverage_text(lookups, arguments.all));
    for (const std::string& fault : faults) print(fmt::format("error: {}\n", fault));
    print(fmt::format("{}: {}\n", file, faults.empty() ? "ok" : "failed"));
  }
  if (arguments.json) print_json({{"profiles", reports}});
  return exit;
}

Exit explain_profile(const ProfileArguments& arguments) {
  const Devices judged = devices_to_judge(arguments);
  const Profile serving = read_profile(files_or_default(arguments).front(), serves(judged));
  std::vector<Lookup> lookups;
  if (!arguments.selectors.names_problems()) lookups = look_up_entries(judged, serving);
  if (lookups.empty()) lookups = look_up_jobs(judged, serving, selected_jobs(judged, arguments.selectors));
  if (arguments.json) {
    print_json({{"results", lookups_json(lookups)}});
  } else {
    for (const Lookup& lookup : lookups) print(to_string(lookup.choice) + "\n");
  }
  return Exit::success;
}

Exit diff_profiles(const ProfileArguments& arguments) {
  ProfileDocument before;
  ProfileDocument after;
  before.add_file(arguments.files.at(0));
  after.add_file(arguments.files.at(1));
  const ProfileDifference found = difference(before, after);
  arguments.json ? print_json(difference_json(found)) : print(difference_text(found));
  return arguments.exit_code && !found.empty() ? Exit::failed_check : Exit::success;
}

/// `gather` runs while the output file is locked, and is passed that file's current content.
Exit write_gathered(const ProfileArguments& arguments, bool compact,
                    const std::function<ProfileDocument(ProfileDocument present)>& gather) {
  std::string summary;
  const auto make = [&](Json present) {
    ProfileDocument earlier;
    if (!present.is_null()) earlier.add(std::move(present));
    ProfileDocument document = gather(std::move(earlier));
    if (const auto& ops = document.conflicts(); !ops.empty()) {
      warn(fmt::format("entries dropped in favour of another for the same problem: {}, of {}", ops.size(),
                       fmt::join(std::set(ops.begin(), ops.end()), ", ")));
    }
    for (const std::string& name : document.clashing_fields()) {
      warn(fmt::format("the files disagree on a field '{}'; one value was kept", name));
    }
    size_t entries = 0;
    for (const auto& device : document.devices()) entries += device.second.entries.size();
    summary = fmt::format("{}: {}, {} entr{}\n", arguments.output, counted(document.devices().size(), "device"),
                          entries, entries == 1 ? "y" : "ies");
    return profile_text(document.release(), compact);
  };
  if (arguments.output.empty()) {
    const std::string text = make({});
    std::fwrite(text.data(), 1, text.size(), stdout);
  } else {
    replace_profile(arguments.output, make);
    print(summary);
  }
  return Exit::success;
}

bool writes_over_input(const ProfileArguments& arguments) {
  return std::ranges::any_of(files_or_default(arguments), [&](const std::string& file) {
    std::error_code missing;
    return std::filesystem::equivalent(file, arguments.output, missing);
  });
}

/// Writing over a profile loses no entry that the inputs lack.
void keep_the_rest(const ProfileArguments& arguments, ProfileDocument& document, ProfileDocument present) {
  if (const size_t kept = document.fill_from(std::move(present)); kept > 0)
    warn(fmt::format("entries kept from {} that no input file has: {}", arguments.output, kept));
}

Exit merge_profiles(const ProfileArguments& arguments) {
  return write_gathered(arguments, false, [&](ProfileDocument present) {
    ProfileDocument document;
    for (const std::string& file : arguments.files) document.add_file(file);
    if (!writes_over_input(arguments)) keep_the_rest(arguments, document, std::move(present));
    return document;
  });
}

/// One machine or name that `extract` was asked for.
struct Wish {
  std::string description;
  SectionFilter accepts;
  bool met = false;
};

std::vector<Wish> wishes_of(const ProfileArguments& arguments, const Devices& judged) {
  std::vector<Wish> wishes;
  for (const std::string& file : arguments.machines) {
    const Machine machine = read_machine(file);
    wishes.push_back({fmt::format("the machine of {}, {}", file, to_string(hardware_of(machine.cpu))),
                      [machine](const Hardware& stored) { return match_any(stored, machine) != Match::none; }});
  }
  for (const std::string& name : arguments.names) {
    wishes.push_back({fmt::format("a device named '{}'", name), [part = lower_case(name)](const Hardware& stored) {
                        return lower_case(stored.name + "\n" + stored.microarchitecture).find(part) !=
                               std::string::npos;
                      }});
  }
  if (!wishes.empty()) return wishes;
  return {{"this machine, " + to_string(hardware_of(judged.cpu())), serves(judged)}};
}

Exit extract_profiles(const ProfileArguments& arguments) {
  if (writes_over_input(arguments)) reject("{} would lose its other machines; give -o another file", arguments.output);
  const Devices here;
  std::vector<Wish> wishes = wishes_of(arguments, here);
  const auto wanted = [&](const Hardware& stored) {
    bool any = false;
    for (Wish& wish : wishes) {
      if (wish.accepts(stored)) any = wish.met = true;
    }
    return any;
  };
  return write_gathered(arguments, true, [&](ProfileDocument present) {
    ProfileDocument document;
    for (const std::string& file : files_or_default(arguments)) {
      document.add_file(file, wanted);
      if (present.devices().empty()) continue;
      ProfileDocument input;
      input.add_file(file, [&](const Hardware& stored) { return present.has_device(stored); });
      present.drop(input);
    }
    keep_the_rest(arguments, document, std::move(present));
    for (const Wish& wish : wishes) {
      if (!wish.met) reject("there are no entries for {}; `tftune profile check` lists the devices", wish.description);
    }
    return document;
  });
}

}  // namespace

void add_profile(CLI::App& app, Commands& commands) {
  const auto arguments = std::make_shared<ProfileArguments>();
  CLI::App* parent = app.add_subcommand("profile", "Look into, compare, join and cut profiles")->require_subcommand(1);
  constexpr int many = 1 << 20;
  const auto add = [&](const char* name, const char* help, int least_files, int most_files) {
    CLI::App* parser = parent->add_subcommand(name, help);
    parser->add_option("file", arguments->files, least_files > 0 ? "" : "Default: the one that the library would find")
        ->expected(least_files, most_files)
        ->required(least_files > 0)
        ->check(not_empty());
    return parser;
  };
  const auto with_output = [&](CLI::App* parser, const char* help) {
    add_value(*parser, "-o,--output", arguments->output, "FILE", help);
  };
  const auto with_machine = [&](CLI::App* parser, const char* help) {
    return add_value(*parser, "--machine", arguments->machines, "FILE", help);
  };

  CLI::App* show = add("show", "List the devices, entries and thresholds", 0, many);
  CLI::App* check = add("check", "Fail unless the profile is valid, and covers a machine and a workload", 0, many);
  CLI::App* explain = add("explain", "Say which config a problem gets, and why", 0, 1);
  CLI::App* diff = add("diff", "List what changed from the first profile to the second", 2, 2);
  CLI::App* merge = add("merge", "Join the profiles of machines and shards; their order makes no difference", 1, many);
  CLI::App* extract = add("extract", "Write a compact profile for some machines, by default this one", 0, many);
  for (CLI::App* parser : {show, check, explain, diff}) parser->add_flag("--json", arguments->json, "Print JSON");
  with_output(merge, "The profile to write, or to update as `tune` does; default: standard output");
  with_output(extract, "The profile to write; it keeps only entries that no input has. Default: standard output");
  for (CLI::App* parser : {check, explain}) {
    with_machine(parser, "Answer for the machine of this `detect --json` file")->expected(1);
    arguments->selectors.add_to(*parser);
  }
  check->add_flag("--covers", arguments->covers, "Without selectors, check coverage of `tune`'s default workload");
  check->add_flag("--exact", arguments->exact, "A neighbour's entry does not cover a problem");
  check->add_flag("--all", arguments->all, "List the covered problems too, however many");
  diff->add_flag("--exit-code", arguments->exit_code, "Exit with 1 if they differ");
  with_machine(extract, "Keep what serves the machine of this `detect --json` file; may be repeated");
  add_value(*extract, "--name", arguments->names, "TEXT", "Keep devices whose name contains this; may be repeated");

  commands.push_back({show, [arguments] { return show_profiles(*arguments); }});
  commands.push_back({check, [arguments, check] { return check_profiles(*arguments, *check); }});
  commands.push_back({explain, [arguments] { return explain_profile(*arguments); }});
  commands.push_back({diff, [arguments] { return diff_profiles(*arguments); }});
  commands.push_back({merge, [arguments] { return merge_profiles(*arguments); }});
  commands.push_back({extract, [arguments] { return extract_profiles(*arguments); }});
}

}  // namespace tftune::app
