// The process in which kernels are timed, so that one that crashes, hangs or loses the GPU harms nothing else.
//
// It answers each line of JSON on its standard input with one line. A gate sends these requests to other builds too:
//   {"hello": true, "profile": FILE}    ->  {"protocols", "version", "ops", "profile"}; no FILE is the usual profile
//   {"suite": SELECTORS}                ->  {"problems", "notes"}   the standard problems
//   {"choose": PROBLEM}                 ->  {"config"}           what the library would run
//   {"open": PROBLEM, "parts": [...]}   ->  {}                   "shared" brings and returns a table of SharedOperands
//   {"check": CONFIG}                   ->  {} or {"fault": TEXT}
//   {"sample": CONFIG, "seconds": S}    ->  {"ns": TIME}         "cpu" says where it starts
//   {"close": true}                     ->  {}
// Any request may fail with {"error": TEXT, "kind": ERROR_KIND}. These are used only within one build:
//   {"build": CONFIG}                   ->  {}                   builds a spec's program ahead of its runs
//   {"jobs": CONFIG}                    ->  {"jobs": COUNT}      as Trial::fitting_jobs
//   {"probes": true}                    ->  {"probes": COUNT}    how many bandwidth probes the open problem has
//   {"probe": INDEX, "seconds": S}      ->  {"ns": TIME}         a bandwidth probe; index -1 is a GFLOP at the FMA peak
//   {"run": [BYTES...], OPTIONS}        ->  a CommandResult      one run of a user's command
// A reply to what was timed also has "waits", the three members of Waits.
// "open" may also bring a "spec", whose program then runs. If that fails, "build", "sample" and "check" answer
// {"failure": REASON, "kind": FAULT}, and the worker stays usable.
#pragma once

#include "tune/measure/command.hpp"
#include "tune/workload/job.hpp"

namespace tftune {

/// A gate refuses a build with another number. Raise it when the requests between builds change their meaning.
constexpr int worker_protocol = 1;

constexpr int fma_probe_index = -1;

/// All but the exit code, since this library's JSON has no optional.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CommandResult, timed_out, failure, wall_ns, printed_ns, bad_times, left_processes,
                                   output, errors, cpu_ns, peak_bytes, waits, written_bytes, files, absent)

/// Without those that are sent as bytes.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CommandOptions, timeout_seconds, keep_output, cpu, exact_memory, stall_factor,
                                   watch_files)

using TrialOpener = std::function<std::unique_ptr<Trial>(const Context&, const Problem&, const Json& request)>;

/// Serves until the input ends, and dies with its parent.
void serve_worker(const TrialOpener& open_trial = open_requested_trial);

}  // namespace tftune
