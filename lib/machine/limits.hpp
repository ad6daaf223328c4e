// What Linux lets this process use: cgroup limits (v1 and v2, parents included), its affinity mask, free memory;
// and the counters of what keeps it from its CPUs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <vector>

namespace tftune {

struct CgroupLimits {
  std::optional<double> cpus;  ///< Quota divided by period.
  double period_seconds = 0;   ///< Of the tightest quota.
  std::optional<int64_t> memory_bytes;
  std::optional<int64_t> free_memory_bytes;  ///< The limit less what is used and cannot be reclaimed.
};

/// `root` stands for "/", so that a test can build a tree of its own.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

/// Threads that can run at once without being throttled: a quota of 2.5 CPUs allows two.
int most_threads(const CgroupLimits& limits);

/// The same, or OMP_NUM_THREADS if that is less.
int allowed_threads(const CgroupLimits& limits);

/// Totals since the system started. Those that the kernel does not keep are 0.
struct LoadReading {
  std::vector<double> stolen_seconds{};  ///< By the hypervisor, from each CPU that this process may use.
  double idle_seconds = 0;               ///< Of those CPUs together.
  double pressure_seconds = 0;           ///< In which some thread of the system waited for a CPU.
  double throttled_seconds = 0;          ///< By the CPU quota of this process's cgroup or its parents.
};

class LoadCounters {
 public:
  explicit LoadCounters(const std::filesystem::path& root = "/");
  LoadReading read() const;

 private:
  std::filesystem::path root_;
  std::vector<std::filesystem::path> cgroups_;
  std::set<int> cpus_;
};

/// What could be allocated now without swapping or meeting the cgroup's limit.
int64_t available_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace tftune
