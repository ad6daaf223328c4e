// The output of `tftune profile show` and `check`.
#pragma once

#include "core/json.hpp"
#include "profile/audit.hpp"

namespace tftune::app {

/// What makes `check` fail: entries that cannot run, or no entry for this machine at all.
std::vector<std::string> audit_faults(const std::vector<SectionAudit>& audits, const Machine& machine);

std::string show_text(const std::string& file, const std::vector<SectionAudit>& audits);
std::string check_text(const std::string& file, const std::vector<SectionAudit>& audits, const Machine& machine);
Json audit_json(const std::string& file, const std::vector<SectionAudit>& audits, const Machine& machine);

}  // namespace tftune::app
