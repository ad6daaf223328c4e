// What a profile records of a device, and when another device may use its entries.
#pragma once

#include <string>

#include "tftune/machine.hpp"

namespace tftune {

/// Names no host. A GPU's driver is not part of it: a new driver makes entries stale, not foreign.
struct Hardware {
  std::string kind{};  ///< "cpu" or "gpu".
  std::string name{};

  std::string architecture{};
  std::string microarchitecture{};
  std::string isa{};  ///< The kernel ISA.
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  int64_t l3_bytes = 0;
  int64_t physical_cores = 0;
  int64_t logical_cpus = 0;

  int64_t vendor_id = 0;
  int64_t device_id = 0;

  auto operator<=>(const Hardware&) const = default;  // NOLINT(modernize-use-nullptr): misreads the implied "< 0"
};

Hardware hardware_of(const CpuInfo& cpu);
Hardware hardware_of(const GpuInfo& gpu);

/// Equal for devices that match exactly. A GPU's name loses its case, its spaces and what drivers add in parentheses.
Hardware identity_of(Hardware hardware);

enum class Match { none, similar, exact };

/// Cloud VMs report one CPU under several names, core counts and L3 sizes, and several models of a GPU may share one
/// device id. Those are similar to each other.
Match match(const Hardware& stored, const Hardware& present);

/// Whether a section may serve a machine with this CPU. Any GPU's may, since finding out which GPUs there are is slow.
inline bool may_serve(const Hardware& stored, const Hardware& cpu) {
  return stored.kind == "gpu" || match(stored, cpu) != Match::none;
}

std::string to_string(const Hardware& hardware);
std::string to_string(Match match);

}  // namespace tftune
