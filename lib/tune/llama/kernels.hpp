// The kernels that the plug-in runs for a model, as predicted from its file and as seen in a run of llama-bench.
#pragma once

#include "tune/llama/bench.hpp"
#include "tune/workload/selection.hpp"

namespace tftune::llama {

/// Throws for selectors that llama.cpp cannot follow.
Workload select_kernels(const Devices& devices, Selection selection);

/// The problems that the plug-in, which `environment` loads, runs for one token.
std::vector<Problem> observe_kernels(const Bench& bench, Environment environment);

/// The selection's kernels on that many threads, with the storage and the cache that were observed. Beside a GPU, it
/// has only those that were observed, and by default only at the batch sizes that tend to stay on the CPU.
Workload kernels_as_run(const Devices& devices, Selection selection, const Bench& bench,
                        const std::vector<Problem>& observed, const std::set<int64_t>& threads);

}  // namespace tftune::llama
