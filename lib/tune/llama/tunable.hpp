// llama.cpp's settings as a Tunable. A sample is a run of llama-bench, which the tuner starts itself.
#pragma once

#include "runtime/devices.hpp"
#include "tune/llama/bench.hpp"
#include "tune/workload/job.hpp"

namespace tftune::llama {

/// The cost is the geometric mean of the prompts' time and the generation's, with these variables. The `surveyed`
/// settings for a GPU are taken or left as a whole.
Job settings_job(const Bench& bench, const Environment& environment, const Devices& devices, const Config& surveyed);

}  // namespace tftune::llama
