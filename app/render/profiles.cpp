#include "render/profiles.hpp"

#include "base/text.hpp"
#include "problem/json.hpp"
#include "problem/user_op.hpp"
#include "profile/format.hpp"
#include "render/terminal.hpp"
#include "tune/workload/job.hpp"

namespace tftune::app {
namespace {

std::string section_heading(const SectionAudit& audit) {
  return fmt::format("{}: {} entr{}, {}\n", to_string(audit.section->hardware), audit.entries.size(),
                     audit.entries.size() == 1 ? "y" : "ies",
                     audit.match == Match::exact     ? "for this machine"
                     : audit.match == Match::similar ? "for a machine similar to this one"
                                                     : "for other hardware");
}

std::string entry_remark(const EntryAudit& audit) {
  std::vector<std::string> remarks{audit.unknown_op ? unknown_op_text(audit.entry->problem) : "",
                                   audit.fault.empty() ? "" : "not usable: " + audit.fault,
                                   audit.stale.empty() ? "" : "stale: " + audit.stale,
                                   remarks_on(audit.entry->evidence)};
  std::erase(remarks, "");
  return fmt::format("{}", fmt::join(remarks, "; "));
}

std::string section_thresholds(const SectionAudit& audit) {
  const Section& section = *audit.section;
  if (!audit.judge || section.hardware.kind != "cpu" || section.entries.empty()) return "";
  const Machine machine{audit.judge->cpu};
  const int threads =
      std::ranges::max(section.entries, {}, [](const Entry& entry) { return entry.problem.threads; }).problem.threads;
  // The machine may only approximate the recorded hardware, so relabel the entries to match it exactly.
  const Profile own{{{hardware_of(machine.cpu), section.entries}}};
  return fmt::format("\nWith a budget of {} threads, from these entries and the defaults{}:\n{}", threads,
                     audit.match == Match::none ? " of a CPU with every extension" : "",
                     describe_thresholds(machine, own, threads));
}

}  // namespace

std::string unknown_op_text(const Problem& problem) {
  if (!is_user_op(problem.op)) return "an op that this release does not have";
  const auto names = split(problem.op.substr(user_op_prefix.size()), '.');
  const bool of_library = names.size() == 2 && problem.attributes.contains("source");
  return of_library ? fmt::format("{}'s Triton kernel {}", names[0], names[1]) : "a user's own kernel";
}

std::vector<std::string> audit_faults(const SectionAudit& section) {
  std::vector<std::string> faults;
  for (const EntryAudit& entry : section.entries) {
    if (entry.fault.empty()) continue;
    faults.push_back(
        fmt::format("{} on {}: {}", short_name(entry.entry->problem), section.section->hardware.name, entry.fault));
  }
  return faults;
}

std::string show_text(const SectionAudit& section) {
  Table table({"problem", ">threads", ">default", ">tuned", "speed-up (95%)", "config", ""});
  for (const EntryAudit& audit : section.entries) {
    const Entry& entry = *audit.entry;
    const auto time = [&](double ns) {
      return (entry.evidence.slice.empty() ? "" : "~") + format_duration(ns * whole_over_slice(entry));
    };
    table.add({short_name(entry.problem),
               section.section->hardware.kind == "cpu" ? std::to_string(entry.problem.threads) : "-",
               time(entry.evidence.default_ns), time(entry.evidence.tuned_ns), format_outcome(entry.evidence),
               to_string(entry.config), entry_remark(audit)});
  }
  return section_heading(section) + table.text() + section_thresholds(section);
}

std::string audit_text(const SectionAudit& section) {
  std::string text = section_heading(section);
  for (const EntryAudit& entry : section.entries) {
    if (section.match != Match::none && entry.fault.empty() && (entry.unknown_op || !entry.stale.empty())) {
      text += fmt::format("  {}: {}\n", short_name(entry.entry->problem), entry_remark(entry));
    }
  }
  return text;
}

Json audit_json(const SectionAudit& section, bool with_entries) {
  Json json{{"hardware", hardware_json(section.section->hardware)},
            {"match", to_string(section.match)},
            {"entry_count", section.entries.size()}};
  if (!with_entries) return json;
  Json& entries = json["entries"] = Json::array();
  for (const EntryAudit& audit : section.entries) {
    entries.push_back(entry_json(*audit.entry));
    entries.back().update({{"fault", audit.fault}, {"stale", audit.stale}, {"unknown_op", audit.unknown_op}});
  }
  return json;
}

Json lookups_json(const std::vector<Lookup>& lookups) {
  Json results = Json::array();
  for (const Lookup& lookup : lookups) {
    const Choice& choice = lookup.choice;
    Json& result = results.emplace_back(problem_json(choice.problem));
    result.update({{"config", config_json(choice.config)},
                   {"source", to_string(choice.source)},
                   {"reason", choice.reason},
                   {"stale", lookup.stale}});
    if (lookup.entry != nullptr) result["evidence"] = entry_json(*lookup.entry)["evidence"];
  }
  return results;
}

std::string coverage_text(const std::vector<Lookup>& lookups, bool all) {
  constexpr size_t most_rows = 40;
  if (lookups.empty()) return "";
  Table table({"problem", "on", "source", ""});
  std::map<Source, size_t> counts;
  for (const Lookup& lookup : lookups) {
    const Choice& choice = lookup.choice;
    table.add({short_name(choice.problem), place_of(choice.problem), to_string(choice.source), choice.reason});
    ++counts[choice.source];
  }
  return fmt::format("\n{}Problems with their own entry: {}; with a neighbour's: {}; with the default: {}.\n",
                     all || lookups.size() <= most_rows ? table.text() : "", counts[Source::exact],
                     counts[Source::nearest], counts[Source::built_in]);
}

}  // namespace tftune::app
