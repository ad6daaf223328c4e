// Finds the first commit at which a benchmark has regressed.
#pragma once

#include "gate/gate.hpp"
#include "gate/git/repository.hpp"

namespace tftune {

/// Gates these benchmarks of a commit against the base. Throws BuildFailed.
using CommitGate = std::function<GateResult(const std::string& commit, const std::set<std::string>& names)>;

/// Gives each regression its first bad commit, or a note that says why there is none. A commit that cannot be built or
/// decided is passed over, as `git bisect skip` does.
void bisect(Repository& repository, const std::string& base, const CommitGate& gate, GateResult& result);

}  // namespace tftune
