// Finds the settings for a GPU from curves of time against a prompt's length, of which one run of llama-bench gives a
// whole one. A search that tried them one by one would load the model dozens of times.
#pragma once

#include "tune/llama/bench.hpp"

namespace tftune::llama {

/// The load mode, the batch size from which products go to the GPU, and the micro-batch, with the memory that they
/// need. It is empty if the defaults stay. `environment` has the plug-in, and `notes` get what was ruled out for lack
/// of memory.
Config survey_gpu(const Bench& bench, const Environment& environment, bool has_cpu_weights,
                  std::vector<std::string>& notes);

}  // namespace tftune::llama
