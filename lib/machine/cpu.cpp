#include "machine/cpu.hpp"

#include <algorithm>
#include <set>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "machine/isa.hpp"

namespace tftune {
namespace {

const CacheInfo* main_cache(const CpuInfo& cpu, int level) {
  const auto cpus_served = [](const CacheInfo& cache) { return int64_t{cache.count} * cache.shared_by_cpus; };
  const CacheInfo* best = nullptr;
  for (const CacheInfo& cache : cpu.caches) {
    if (cache.level == level && (best == nullptr || cpus_served(cache) >= cpus_served(*best))) best = &cache;
  }
  return best;
}

/// Small for today's cores, since a block that is too small costs less than one that overflows its cache.
int64_t assumed_bytes(int level) { return level <= 1 ? 32 * kibi : level == 2 ? 256 * kibi : 8 * mebi; }

}  // namespace

void complete(CpuInfo& cpu) {
  for (int* count : {&cpu.packages, &cpu.numa_nodes, &cpu.physical_cores, &cpu.usable_threads}) {
    *count = std::max(*count, 1);
  }
  cpu.logical_cpus = std::max(cpu.logical_cpus, cpu.physical_cores);
  if (cpu.core_kinds.empty()) cpu.core_kinds = {{cpu.physical_cores, cpu.logical_cpus}};
  for (const int level : {1, 2}) {
    if (main_cache(cpu, level) != nullptr) continue;
    cpu.caches.push_back(
        {.level = level, .count = cpu.physical_cores, .shared_by_cpus = cpu.logical_cpus / cpu.physical_cores});
  }
  int known_line_bytes = 0;
  std::ranges::sort(cpu.caches, {}, [](const CacheInfo& cache) { return std::pair(cache.level, cache.size_bytes); });
  for (CacheInfo& cache : cpu.caches) {
    cache.assumed |= cache.size_bytes <= 0 || cache.line_bytes <= 0;
    if (cache.size_bytes <= 0) cache.size_bytes = assumed_bytes(cache.level);
    if (cache.line_bytes <= 0) cache.line_bytes = known_line_bytes > 0 ? known_line_bytes : 64;
    known_line_bytes = cache.line_bytes;
    cache.count = std::max(cache.count, 1);
    cache.shared_by_cpus = std::max(cache.shared_by_cpus, 1);
  }
}

int64_t cache_bytes(const CpuInfo& cpu, int level) {
  const CacheInfo* cache = main_cache(cpu, level);
  return cache != nullptr ? cache->size_bytes : 0;
}

int64_t core_cache_bytes(const CpuInfo& cpu, int level) {
  const CacheInfo* cache = main_cache(cpu, level);
  if (cache == nullptr) return 0;
  const int64_t threads_per_core = divide_up(cpu.logical_cpus, cpu.physical_cores);
  return cache->size_bytes / std::max<int64_t>(1, cache->shared_by_cpus / threads_per_core);
}

int64_t total_cache_bytes(const CpuInfo& cpu) {
  int64_t total = 0;
  for (const CacheInfo& cache : cpu.caches) {
    if (cache.level >= 2) total += cache.size_bytes * cache.count;
  }
  return total;
}

std::vector<int> thread_candidates(const CpuInfo& cpu, int budget) {
  std::set<int> counts{budget, std::min(budget, cpu.physical_cores)};
  for (int64_t count = 1; count < budget; count *= 2) counts.insert(static_cast<int>(count));
  if (cpu.core_kinds.size() > 1) {
    const CoreKind& fast = cpu.core_kinds.front();
    counts.insert({std::clamp(fast.physical_cores, 1, budget), std::clamp(fast.logical_cpus, 1, budget)});
  }
  return {counts.begin(), counts.end()};
}

int threads_for(const CpuInfo& cpu, int budget, double nanoseconds) {
  // Fork and join take about 2 us on two threads, and longer with each further one.
  constexpr double least_share_ns = 3000;
  return static_cast<int>(std::clamp<double>(nanoseconds / least_share_ns, 1, std::min(budget, cpu.physical_cores)));
}

std::string describe(const CpuInfo& cpu) {
  std::string text = fmt::format("CPU       {} ({})\n", cpu.model.empty() ? "unnamed" : cpu.model,
                                 trim(cpu.architecture + " " + cpu.microarchitecture));
  text +=
      fmt::format("Topology  {}, {}, {}, {}\n", counted(cpu.packages, "package"), counted(cpu.numa_nodes, "NUMA node"),
                  counted(cpu.physical_cores, "core"), counted(cpu.logical_cpus, "logical CPU"));
  for (size_t kind = 0; cpu.core_kinds.size() > 1 && kind < cpu.core_kinds.size(); ++kind) {
    text += fmt::format("          {}: {}, {}\n", kind == 0 ? "fastest" : "slower",
                        counted(cpu.core_kinds[kind].physical_cores, "core"),
                        counted(cpu.core_kinds[kind].logical_cpus, "logical CPU"));
  }
  text += fmt::format("Usable    {}", counted(cpu.usable_threads, "thread"));
  if (cpu.quota_cpus > 0) text += fmt::format(" (the cgroup's quota is {:.3g} CPUs)", cpu.quota_cpus);
  if (cpu.memory_bytes > 0) text += fmt::format(", {} of memory", format_bytes(cpu.memory_bytes));
  text += "\n";
  for (const CacheInfo& cache : cpu.caches) {
    text += fmt::format("L{}        {} x {}, each for {}, {}-byte lines{}\n", cache.level, cache.count,
                        format_bytes(cache.size_bytes), counted(cache.shared_by_cpus, "CPU"), cache.line_bytes,
                        cache.assumed ? " (assumed where not reported)" : "");
  }
  return text + fmt::format("ISA       {}\nKernels   {}\n",
                            cpu.isa.empty() ? "not known" : fmt::format("{}", fmt::join(cpu.isa, " ")),
                            to_string(kernel_isa(cpu)));
}

std::string describe(const GpuInfo& gpu) {
  const auto has = [](bool present) { return present ? "yes" : "no"; };
  std::string text = fmt::format("gpu:{:<6}{} ({})\n", gpu.index, gpu.name,
                                 gpu.software ? "software: runs on the CPU, and only when named by index" : gpu.type);
  text += fmt::format("          {}, Vulkan {}, {} of memory, at most {} an allocation\n", gpu.driver, gpu.api_version,
                      format_bytes(gpu.memory_bytes), format_bytes(gpu.max_allocation_bytes));
  text += fmt::format("          subgroups of {}; workgroups of up to {} threads and {} shared, {} a dimension\n",
                      gpu.subgroup_size, gpu.max_workgroup_threads, format_bytes(gpu.shared_memory_bytes),
                      gpu.max_workgroups);
  text += fmt::format("          f64: {}, i64: {}, matrix units: {}\n", has(gpu.float64), has(gpu.int64),
                      has(gpu.matrix_units));
  return gpu.unusable.empty() ? text : text + fmt::format("          not usable: {}\n", gpu.unusable);
}

}  // namespace tftune
