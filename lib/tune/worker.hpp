// The process in which kernels are timed, so that one that crashes, hangs or loses the GPU takes nothing else along.
//
// It answers each line of JSON on its standard input with one:
//   {"open": PROBLEM, "parts": [...]}   ->  {"probes": COUNT}    allocates and fills the problem's buffers
//   {"sample": CONFIG, "seconds": S}    ->  {"ns": TIME}         one call's time
//   {"probe": INDEX, "seconds": S}      ->  {"ns": TIME}         a bandwidth probe; index -1 is the FMA peak
//   {"check": CONFIG}                   ->  {} or {"fault": TEXT}
//   {"close": true}                     ->  {}                   frees the buffers
// Any request may get {"error": TEXT, "kind": ErrorKind} instead.
#pragma once

#include "tune/tunable.hpp"

namespace tftune {

constexpr int fma_probe_index = -1;

/// Serves until the input ends, and dies with its parent.
void serve_worker(std::span<const Tunable* const> tunables);

}  // namespace tftune
