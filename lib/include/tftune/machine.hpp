// Plain data that describes a machine. It can be detected, read from a topology file or filled in by hand.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace tftune {

/// All data or unified caches of one level and size.
struct CacheInfo {
  int level = 1;
  int64_t size_bytes = 0;
  int line_bytes = 64;
  int count = 1;
  int shared_by_cpus = 1;  ///< Logical CPUs that share one such cache.
  bool assumed = false;    ///< The machine did not report the size or the line size, so a typical one is assumed.
};

struct CoreKind {
  int physical_cores = 0;
  int logical_cpus = 0;
};

/// Counts cover what the process's cpuset allows: no offline CPU, and no package or cache without an allowed CPU.
struct CpuInfo {
  std::string architecture{};  ///< As `uname -m` prints it.
  std::string model{};
  std::string microarchitecture{};  ///< Vendor, family and model numbers, which marketing names do not change.
  std::vector<std::string> isa{};   ///< Instruction set extensions, named as in /proc/cpuinfo.
  int packages = 1;
  int numa_nodes = 1;
  int physical_cores = 1;
  int logical_cpus = 1;
  int usable_threads = 1;              ///< The least of cpuset, affinity mask, cgroup quota and OMP_NUM_THREADS.
  double quota_cpus = 0;               ///< The cgroup's CPU quota; 0 without one.
  int64_t memory_bytes = 0;            ///< The lesser of installed memory and the cgroup's limit; 0 if unknown.
  std::vector<CoreKind> core_kinds{};  ///< Fastest first.
  std::vector<CacheInfo> caches{};     ///< By level, then by size.
};

struct GpuInfo {
  int index = 0;  ///< The N of the device name "gpu:N".
  std::string name{};
  std::string type{};     ///< "discrete", "integrated", "virtual", "cpu" or "other".
  bool software = false;  ///< Runs on the CPU, as Mesa's lavapipe does.
  uint32_t vendor_id = 0;
  uint32_t device_id = 0;
  std::string driver{};  ///< Name and version.
  std::string api_version{};
  std::string unusable{};    ///< Why tftune cannot run on this device; empty if it can.
  int64_t memory_bytes = 0;  ///< The largest device-local heap.
  int64_t max_allocation_bytes = 0;
  int subgroup_size = 0;
  int max_workgroup_threads = 0;
  int64_t max_workgroups = 0;  ///< The lowest of the limits on a dispatch's dimensions.
  int shared_memory_bytes = 0;
  int compute_units = 0;  ///< 0 if the driver does not tell.
  bool float64 = false;
  bool int64 = false;
  bool matrix_units = false;
};

struct Machine {
  CpuInfo cpu{};
  std::vector<GpuInfo> gpus{};
  std::vector<GpuInfo> cuda_gpus{};  ///< The devices "cuda:N", which run only users' own kernels.
};

/// This machine's CPU, as this process may use it now.
CpuInfo detect_cpu();

/// The CPU that an hwloc XML file (`lstopo FILE.xml`) describes. Such a file names no ISA and no quota.
CpuInfo read_topology(const std::filesystem::path& xml_file);

/// Every Vulkan device. Starts the drivers, which can take half a second. Throws ErrorKind::unavailable, with the
/// cause, where there is no Vulkan loader or no driver.
std::vector<GpuInfo> detect_gpus();

}  // namespace tftune
#pragma GCC visibility pop
