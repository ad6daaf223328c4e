// Builds, runs and checks a spec's program, in a worker.
#pragma once

#include "core/json.hpp"
#include "tune/tunable.hpp"

namespace tftune {

/// `described` is from spec_for_worker. Its timers and its check throw CandidateFailure for a command that fails.
/// The calling process must have no children of its own: it adopts what commands leave running, and kills it.
std::unique_ptr<Trial> open_program_trial(const Json& described, const Problem& problem);

}  // namespace tftune
