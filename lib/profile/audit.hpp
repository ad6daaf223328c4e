// Checks each part of a profile against a machine: what matches, what is stale and what could not run.
#pragma once

#include "problem/op.hpp"
#include "profile/profile.hpp"

namespace tftune {

struct EntryAudit {
  const Entry* entry;
  std::optional<Problem> problem{};  ///< With its device; nothing if its op refuses it.
  std::string fault{};               ///< Why it can never serve.
  std::string stale{};
  bool unknown_op = false;
};

struct SectionAudit {
  const Section* section;
  Match match = Match::none;
  std::vector<EntryAudit> entries{};
  std::optional<Machine> judge{};  ///< This machine if the section serves it, else what the section records of its own.
};

/// A CPU's entries are judged on the hardware that they name, so a fault shows on any machine. A GPU's configs can be
/// judged only where that GPU is present.
SectionAudit audit(const Section& section, const Machine& machine);

/// How well a section matches the machine's CPU or any of its GPUs.
Match match_any(const Hardware& stored, const Machine& machine);

/// As much of a machine as a CPU section records.
Machine machine_of(const Hardware& cpu);

}  // namespace tftune
