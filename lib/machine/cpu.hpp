// The figures that defaults and search spaces take from a CpuInfo.
#pragma once

#include "tftune/machine.hpp"

namespace tftune {

struct HostCpu {
  CpuInfo info;      ///< As from detect_cpu().
  int most_threads;  ///< Its usable threads, whatever OMP_NUM_THREADS says.
};

HostCpu detect_host_cpu();

/// Makes a detected or hand-built description safe to compute with: counts of at least one, and an L1 and an L2,
/// marked as assumed where the machine reports none.
void complete(CpuInfo& cpu);

/// The size of one cache of this level; 0 if there is none. Of several sizes, that which serves the most CPUs.
int64_t cache_bytes(const CpuInfo& cpu, int level);

/// One physical core's share of that cache.
int64_t core_cache_bytes(const CpuInfo& cpu, int level);

/// All that the machine's L2 and outer caches hold together: data that rotates through more comes from DRAM.
int64_t total_cache_bytes(const CpuInfo& cpu);

/// The thread counts worth trying within a budget, ascending: powers of two, the fast cores, all cores, the budget.
std::vector<int> thread_candidates(const CpuInfo& cpu, int budget);

/// The threads to use for `nanoseconds` of single-threaded work: at most one per core, and few enough that each has
/// more work than a fork and join costs.
int threads_for(const CpuInfo& cpu, int budget, double nanoseconds);

/// Topology, caches and ISA in a few lines.
std::string describe(const CpuInfo& cpu);
std::string describe(const GpuInfo& gpu);

}  // namespace tftune
