// llama.cpp's settings as a Tunable. A sample is a run of llama-bench, which the tuner starts itself.
#pragma once

#include "runtime/devices.hpp"
#include "tune/llama/bench.hpp"
#include "tune/workload/job.hpp"

namespace tftune::llama {

/// The cost is the time of the prompt plus that of the generation, with these variables.
Job settings_job(const Bench& bench, const Environment& environment, const Devices& devices);

}  // namespace tftune::llama
