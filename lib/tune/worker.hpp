// The process in which kernels are timed, so that one that crashes, hangs or loses the GPU takes nothing else along.
//
// It answers each line of JSON on its standard input with one:
//   {"open": PROBLEM, "parts": [...]}   ->  {"probes": COUNT}    allocates and fills the problem's buffers
//   {"sample": CONFIG, "seconds": S}    ->  {"ns": TIME}         one call's time
//   {"probe": INDEX, "seconds": S}      ->  {"ns": TIME}         a bandwidth probe; index -1 is a GFLOP at the FMA peak
//   {"check": CONFIG}                   ->  {} or {"fault": TEXT}
//   {"close": true}                     ->  {}                   frees the buffers
// Any request may get {"error": TEXT, "kind": ErrorKind} instead.
#pragma once

#include "tune/tunable.hpp"

namespace tftune {

constexpr int fma_probe_index = -1;

using TrialOpener =
    std::function<std::unique_ptr<Trial>(const Context&, const Problem&, std::span<const int64_t> parts)>;

/// Opens a trial of one of the built-in ops.
std::unique_ptr<Trial> open_built_in(const Context& context, const Problem& problem, std::span<const int64_t> parts);

/// Serves until the input ends, and dies with its parent.
void serve_worker(const TrialOpener& open_trial);

}  // namespace tftune
