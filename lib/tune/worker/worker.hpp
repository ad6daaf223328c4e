// The process in which kernels are timed, so that one that crashes, hangs or loses the GPU harms nothing else.
//
// It answers each line of JSON on its standard input with one line. docs/gate.md specifies the requests that pass
// between builds, which later releases must keep. These are used only within one build:
//   {"build": CONFIG}                   ->  {}                   builds a spec's program ahead of its runs
//   {"probes": true}                    ->  {"probes": COUNT}    how many bandwidth probes the open problem has
//   {"probe": INDEX, "seconds": S}      ->  {"ns": TIME}         a bandwidth probe; index -1 is a GFLOP at the FMA peak
//   {"run": [BYTES...], "seconds": S}   ->  a CommandResult       one run of a user's command, with that timeout
// A reply to what was timed also has "waits", the three members of Waits.
// "open" may also bring a "spec", whose program then runs. If that fails, "build", "sample" and "check" answer
// {"failure": REASON, "kind": FAULT}, and the worker stays usable.
#pragma once

#include "tune/workload/job.hpp"

namespace tftune {

constexpr int fma_probe_index = -1;

using TrialOpener = std::function<std::unique_ptr<Trial>(const Context&, const Problem&, const Json& request)>;

/// Serves until the input ends, and dies with its parent.
void serve_worker(const TrialOpener& open_trial = open_requested_trial);

}  // namespace tftune
