// A spec as a Tunable, so that `tune`, `bench`, `gate` and `profile` take it as they take a built-in op.
#pragma once

#include <set>

#include "tune/job.hpp"
#include "tune/spec/spec.hpp"

namespace tftune {

/// Reads the spec and its sources. The result lasts as long as the process, as a built-in op's Tunable does, and so
/// does the scratch folder that its builds go to.
///
/// `typed` shapes replace the spec's own, and take the dimensions that they lack from the first of those.
std::vector<Job> spec_jobs(const std::filesystem::path& file, const std::vector<Shape>& typed,
                           const std::string& device, const std::set<int>& thread_budgets);

/// The spec that was last read for this op; null for a built-in op.
const ProgramSpec* spec_of(const Problem& problem);

/// What a worker needs to open a problem of a spec: the argument of open_program_trial. Null for a built-in op.
Json spec_for_worker(const Problem& problem);

}  // namespace tftune
