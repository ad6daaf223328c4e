// Kernels that only move or multiply data. The tuner times them to find the limits of the hardware.
#pragma once

#include <cstdint>

#include "machine/isa.hpp"

namespace tftune {

/// Independent chains enough for two FMA units with a latency of five cycles, within 16 registers.
constexpr int fma_chains = 12;

struct LimitKernels {
  /// Does fma_chains vector multiply-adds an iteration.
  void (*fma)(int64_t iterations);
  /// Reads `lines` cache lines as `streams` equal streams, prefetching `ahead` lines (0: none; 64 or more: to L2).
  void (*read)(const float* data, int64_t lines, int64_t streams, int64_t ahead);
  void (*update)(const float* read, float* first, float* second, float* third, int64_t lines, int64_t ahead);
};

template <Isa isa>
const LimitKernels& limit_kernels();

}  // namespace tftune
