// The output of `tftune profile show` and `check`.
#pragma once

#include "base/json.hpp"
#include "profile/audit.hpp"

namespace tftune::app {

/// Describes an op that is not built in: a user's kernel, or an op that this release does not have.
std::string unknown_op_text(const Problem& problem);

/// The entries that can never run.
std::vector<std::string> audit_faults(const SectionAudit& section);

std::string show_text(const SectionAudit& section);

/// The device, and if it is the machine's, the entries that are stale or cannot be judged.
std::string audit_text(const SectionAudit& section);
Json audit_json(const SectionAudit& section, bool with_entries);

}  // namespace tftune::app
