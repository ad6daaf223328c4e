#include "profile/hardware.hpp"

#include <tuple>

#include "machine/cpu.hpp"
#include "machine/cuda.hpp"
#include "machine/isa.hpp"
#include "problem/text.hpp"

namespace tftune {

Hardware hardware_of(const CpuInfo& cpu) {
  return {.kind = "cpu",
          .name = cpu.model,
          .architecture = cpu.architecture,
          .microarchitecture = cpu.microarchitecture,
          .isa = to_string(kernel_isa(cpu)),
          .l1_bytes = cache_bytes(cpu, 1),
          .l2_bytes = cache_bytes(cpu, 2),
          .l3_bytes = cache_bytes(cpu, 3),
          .physical_cores = cpu.physical_cores,
          .logical_cpus = cpu.logical_cpus};
}

Hardware hardware_of(const GpuInfo& gpu) {
  return {.kind = "gpu", .name = gpu.name, .vendor_id = gpu.vendor_id, .device_id = gpu.device_id};
}

Hardware identity_of(Hardware hardware) {
  if (hardware.kind != "gpu") return hardware;
  std::string name;
  int depth = 0;
  for (const char letter : lower_case(hardware.name)) {
    depth += letter == '(' ? 1 : letter == ')' ? -1 : 0;
    if (depth == 0 && letter != ')' && letter != ' ') name += letter;
  }
  hardware.name = name;
  return hardware;
}

Match match(const Hardware& stored, const Hardware& present) {
  if (stored.kind != present.kind) return Match::none;
  if (stored.kind == "gpu") {
    if (stored.vendor_id != present.vendor_id) return Match::none;
    // Without NVML, a container may hide a card's id. Its name then decides.
    if (stored.vendor_id == cuda::vendor_id && (stored.device_id == 0 || present.device_id == 0))
      return identity_of(stored).name == identity_of(present).name ? Match::exact : Match::none;
    if (stored.device_id != present.device_id) return Match::none;
    return identity_of(stored) == identity_of(present) ? Match::exact : Match::similar;
  }
  if (stored == present) return Match::exact;
  const auto core = [](const Hardware& cpu) {
    return std::tie(cpu.architecture, cpu.microarchitecture, cpu.isa, cpu.l1_bytes, cpu.l2_bytes);
  };
  return !stored.microarchitecture.empty() && core(stored) == core(present) ? Match::similar : Match::none;
}

std::string to_string(const Hardware& hardware) {
  if (hardware.kind == "gpu") {
    return fmt::format("{} (GPU {:04x}:{:04x})", hardware.name, hardware.vendor_id, hardware.device_id);
  }
  return fmt::format("{} ({}, {}, {} cores, L1 {}, L2 {})", hardware.name, hardware.microarchitecture, hardware.isa,
                     hardware.physical_cores, format_bytes(hardware.l1_bytes), format_bytes(hardware.l2_bytes));
}

std::string to_string(Match match) {
  return match == Match::exact ? "exact" : match == Match::similar ? "similar" : "none";
}

}  // namespace tftune
