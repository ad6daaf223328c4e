// The process in which kernels are timed, so that one that crashes, hangs or loses the GPU harms nothing else.
//
// It answers each line of JSON on its standard input with one line. docs/reference/gate.md specifies the requests that
// pass between builds, which later releases must keep. These are used only within one build:
//   {"build": CONFIG}                   ->  {}                   builds a spec's program ahead of its runs
//   {"probes": true}                    ->  {"probes": COUNT}    how many bandwidth probes the open problem has
//   {"probe": INDEX, "seconds": S}      ->  {"ns": TIME}         a bandwidth probe; index -1 is a GFLOP at the FMA peak
//   {"run": [BYTES...], OPTIONS}        ->  a CommandResult      one run of a user's command
// A reply to what was timed also has "waits", the three members of Waits.
// "open" may also bring a "spec", whose program then runs. If that fails, "build", "sample" and "check" answer
// {"failure": REASON, "kind": FAULT}, and the worker stays usable.
#pragma once

#include "tune/workload/job.hpp"

namespace tftune {

constexpr int fma_probe_index = -1;

/// Calls visit(key, member) for the members of a CommandResult that travel as they are.
void visit_command_result(auto& result, const auto& visit) {
  visit("timed_out", result.timed_out);
  visit("failure", result.failure);
  visit("wall_ns", result.wall_ns);
  visit("printed_ns", result.printed_ns);
  visit("bad_times", result.bad_times);
  visit("left_processes", result.left_processes);
  visit("output", result.output);
  visit("errors", result.errors);
  visit("cpu_ns", result.cpu_ns);
  visit("peak_bytes", result.peak_bytes);
  visit("waits", result.waits);
  visit("written_bytes", result.written_bytes);
  visit("files", result.files);
  visit("absent", result.absent);
}

using TrialOpener = std::function<std::unique_ptr<Trial>(const Context&, const Problem&, const Json& request)>;

/// Serves until the input ends, and dies with its parent.
void serve_worker(const TrialOpener& open_trial = open_requested_trial);

}  // namespace tftune
