// Builds, runs and checks a spec's program, in a worker.
#pragma once

#include "base/json.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {

/// `recipe` is a spec's Tunable::recipe. Its timers and its check throw CandidateFailure for a command that fails.
/// The calling process must have no children of its own: it adopts what commands leave running, and kills it.
std::unique_ptr<Trial> open_program_trial(const Context& context, const Json& recipe, const Problem& problem);

}  // namespace tftune
