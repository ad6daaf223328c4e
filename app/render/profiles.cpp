#include "render/profiles.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "machine/isa.hpp"
#include "profile/format.hpp"
#include "profile/lookup.hpp"
#include "render/terminal.hpp"

namespace tftune::app {
namespace {

std::string section_heading(const SectionAudit& audit) {
  return fmt::format("{}: {} entries, {}\n", to_string(audit.section->hardware), audit.entries.size(),
                     audit.match == Match::exact     ? "for this machine"
                     : audit.match == Match::similar ? "for a machine similar to this one"
                                                     : "for other hardware");
}

std::string entry_remark(const EntryAudit& audit) {
  if (audit.unknown_op) return "an op that this release does not have";
  if (!audit.fault.empty()) return "not usable: " + audit.fault;
  if (!audit.stale.empty()) return "stale: " + audit.stale;
  const Shape& slice = audit.entry->evidence.slice;
  return slice.empty() ? "" : "timed on the slice " + format_shape(slice);
}

std::string section_thresholds(const Section& section) {
  if (section.hardware.kind != "cpu" || !is_isa(section.hardware.isa) || section.entries.empty()) return "";
  const Machine machine = machine_of(section.hardware);
  const int threads =
      std::ranges::max(section.entries, {}, [](const Entry& entry) { return entry.problem.threads; }).problem.threads;
  // The rebuilt machine is only as exact as the section's record, so the section is restated for it.
  const Profile own{{{hardware_of(machine.cpu), section.entries}}};
  return fmt::format("\nWith a budget of {} threads, from these entries and the defaults:\n{}", threads,
                     describe_thresholds(machine, own, threads));
}

}  // namespace

std::vector<std::string> audit_faults(const std::vector<SectionAudit>& audits, const Machine& machine) {
  std::vector<std::string> faults;
  bool serves = false;
  for (const SectionAudit& section : audits) {
    serves |= section.match != Match::none && !section.entries.empty();
    for (const EntryAudit& entry : section.entries) {
      if (!entry.fault.empty())
        faults.push_back(
            fmt::format("{} on {}: {}", short_name(entry.entry->problem), section.section->hardware.name, entry.fault));
    }
  }
  if (!serves) faults.push_back(fmt::format("no entry is for this machine, {}", to_string(hardware_of(machine.cpu))));
  return faults;
}

std::string show_text(const std::string& file, const std::vector<SectionAudit>& audits) {
  std::string text = fmt::format("{}: {} device{}\n", file, audits.size(), audits.size() == 1 ? "" : "s");
  for (const SectionAudit& section : audits) {
    Table table({"problem", ">threads", ">default", ">tuned", "speed-up (95%)", "config", ""});
    for (const EntryAudit& audit : section.entries) {
      const Entry& entry = *audit.entry;
      table.add({short_name(entry.problem),
                 section.section->hardware.kind == "cpu" ? std::to_string(entry.problem.threads) : "-",
                 format_duration(entry.evidence.default_ns), format_duration(entry.evidence.tuned_ns),
                 entry.evidence.ratio.estimate < 1 ? format_speedup(entry.evidence.ratio) : "default kept",
                 to_string(entry.config), entry_remark(audit)});
    }
    text += "\n" + section_heading(section) + table.text() + section_thresholds(*section.section);
  }
  return text;
}

std::string check_text(const std::string& file, const std::vector<SectionAudit>& audits, const Machine& machine) {
  std::string text;
  for (const SectionAudit& section : audits) {
    text += section_heading(section);
    for (const EntryAudit& entry : section.entries) {
      if (section.match != Match::none && entry.fault.empty() && (entry.unknown_op || !entry.stale.empty())) {
        text += fmt::format("  {}: {}\n", short_name(entry.entry->problem), entry_remark(entry));
      }
    }
  }
  const std::vector<std::string> faults = audit_faults(audits, machine);
  for (const std::string& fault : faults) text += fmt::format("error: {}\n", fault);
  return text + fmt::format("{}: {}\n", file, faults.empty() ? "ok" : "failed");
}

Json audit_json(const std::string& file, const std::vector<SectionAudit>& audits, const Machine& machine) {
  Json devices = Json::array();
  for (const SectionAudit& section : audits) {
    Json entries = Json::array();
    for (const EntryAudit& audit : section.entries) {
      entries.push_back(entry_json(*audit.entry));
      entries.back().update({{"fault", audit.fault}, {"stale", audit.stale}, {"unknown_op", audit.unknown_op}});
    }
    devices.push_back({{"hardware", hardware_json(section.section->hardware)},
                       {"match", to_string(section.match)},
                       {"entries", entries}});
  }
  return {{"file", file}, {"devices", devices}, {"errors", audit_faults(audits, machine)}};
}

}  // namespace tftune::app
