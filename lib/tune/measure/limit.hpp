// Probes of what the CPU can do at best: the two edges of the roofline that a time is shown against.
#pragma once

#include <array>

#include "tune/measure/trial.hpp"

namespace tftune {

/// Times `flops` of independent fused multiply-adds, shared among the threads, as one call.
Timer fma_probe(const Context& context, int threads, double flops);

/// Each call reads `bytes` from the address that `next` returns. The probes differ in how many streams a thread keeps
/// going and whether it prefetches, since the fastest choice depends on the CPU.
std::vector<Timer> read_probes(const Context& context, int threads, int64_t bytes,
                               const std::function<const std::byte*()>& next);

/// A read of this many bytes comes from memory, not from a cache.
int64_t uncached_bytes(const CpuInfo& cpu);

using ByteCopy = std::function<void(std::span<const std::byte> from, std::span<std::byte> to)>;

/// The C library's copy of `bytes` on all threads, and for a small array also on one, which needs no fork and join.
std::vector<ByteCopy> library_copies(int threads, int64_t bytes);

struct UpdateStreams {
  const float* read;
  std::array<float*, 3> updated;
};

/// Each call reads `floats` elements of one stream and rewrites as many of three others with the values they had.
/// `floats` is a multiple of 16.
std::vector<Timer> update_probes(const Context& context, int threads, int64_t floats,
                                 const std::function<UpdateStreams()>& next);

}  // namespace tftune
