// T4, the open format in which autotuners exchange results: github.com/odgaard/TuningSchema, with the value "correct"
// that Kernel Tuner's copy of the schema adds for a config that worked.
#pragma once

#include <span>

#include "core/json.hpp"
#include "tftune/tune.hpp"

namespace tftune {

/// With `timed`, costs are nanoseconds and become the objective "time" in milliseconds; else they are "cost".
Json t4_json(std::span<const Evaluation> evaluations, bool timed);

}  // namespace tftune
