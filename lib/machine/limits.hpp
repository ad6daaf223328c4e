// What Linux lets this process use: cgroup limits (v1 and v2, parents included), its affinity mask, free memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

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
int allowed_threads(const CgroupLimits& limits);

/// What could be allocated now without swapping or meeting the cgroup's limit.
int64_t available_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace tftune
