// The output of `tftune profile`.
#pragma once

#include "profile/audit.hpp"
#include "profile/difference.hpp"
#include "profile/lookup.hpp"

namespace tftune::app {

/// Describes an op that is not built in: a user's kernel, or an op that this release does not have.
std::string unknown_op_text(const Problem& problem);

/// The entries that can never run.
std::vector<std::string> audit_faults(const SectionAudit& section);

std::string show_text(const SectionAudit& section);

/// The device, and if it is the machine's, the entries that are stale or cannot be judged.
std::string audit_text(const SectionAudit& section);
Json audit_json(const SectionAudit& section, bool with_entries);

/// Which entry of a profile serves each problem of a workload.
Json lookups_json(const std::vector<Lookup>& lookups);

/// How many problems have an entry of their own, a neighbour's or none; with `all`, or if they are few, also a row for
/// each.
std::string coverage_text(const std::vector<Lookup>& lookups, bool all);

std::string difference_text(const ProfileDifference& difference);
Json difference_json(const ProfileDifference& difference);

}  // namespace tftune::app
