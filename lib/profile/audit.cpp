#include "profile/audit.hpp"

#include <algorithm>

#include "machine/cpu.hpp"
#include "machine/isa.hpp"
#include "profile/lookup.hpp"
#include "tftune/error.hpp"

namespace tftune {
namespace {

/// `machine` is null where the config cannot be judged.
EntryAudit audit_entry(const Entry& entry, const Machine* machine, const std::string& device,
                       const std::string& driver) {
  const Op* op = find_op(entry.problem.op);
  EntryAudit result{.entry = &entry, .unknown_op = op == nullptr};
  Problem problem = entry.problem;
  problem.device = device;
  if (op == nullptr) {
    result.problem = problem;
    return result;
  }
  result.stale = why_stale(entry, *op, driver);
  try {
    result.problem = problem = op->canonical(problem);
    if (machine == nullptr) return result;
    const Config defaults = op->default_config(*machine, problem);
    result.fault =
        op->why_illegal(*machine, problem, defaults, adapt(*machine, *op, entry, problem, defaults)).value_or("");
  } catch (const Error& error) {
    result.fault = error.what();
  }
  return result;
}

}  // namespace

Match match_any(const Hardware& stored, const Machine& machine) {
  Match best = match(stored, hardware_of(machine.cpu));
  for (const auto* gpus : {&machine.gpus, &machine.cuda_gpus}) {
    for (const GpuInfo& gpu : *gpus) best = std::max(best, match(stored, hardware_of(gpu)));
  }
  return best;
}

Machine machine_of(const Hardware& cpu) {
  const auto count = [](int64_t value) { return static_cast<int>(std::min(value, mebi)); };
  const auto bytes = [](int64_t value) { return std::min(value, 64 * gibi); };
  Machine machine{.cpu = {.architecture = cpu.architecture,
                          .model = cpu.name,
                          .microarchitecture = cpu.microarchitecture,
                          .isa = required_extensions(parse_isa(cpu.isa)),
                          .physical_cores = count(cpu.physical_cores),
                          .logical_cpus = count(cpu.logical_cpus),
                          .usable_threads = count(cpu.logical_cpus),
                          .caches = {{.level = 1, .size_bytes = bytes(cpu.l1_bytes)},
                                     {.level = 2, .size_bytes = bytes(cpu.l2_bytes)}}}};
  // A profile does not list extensions, so an entry that needs one is taken to come from a CPU that has it.
  for (const char* extension : {"avx_vnni", "avx512_vnni", "avx512_bf16", "amx_tile", "asimddp", "i8mm"})
    machine.cpu.isa.emplace_back(extension);
  if (cpu.l3_bytes > 0)
    machine.cpu.caches.push_back(
        {.level = 3, .size_bytes = bytes(cpu.l3_bytes), .shared_by_cpus = count(cpu.logical_cpus)});
  complete(machine.cpu);
  return machine;
}

SectionAudit audit(const Section& section, const Machine& machine) {
  const Hardware& hardware = section.hardware;
  SectionAudit result{&section, match_any(hardware, machine)};
  const auto gpu = std::ranges::find_if(
      machine.gpus, [&](const GpuInfo& one) { return match(hardware, hardware_of(one)) != Match::none; });
  const bool gpu_present = gpu != machine.gpus.end();
  std::optional<Machine>& judge = result.judge;
  // A card that only CUDA shows has no known limits for the built-in kernels.
  if (hardware.kind == "gpu" ? gpu_present : result.match != Match::none) {
    judge = machine;
  } else if (hardware.kind == "cpu" && is_isa(hardware.isa)) {
    judge = machine_of(hardware);
  }
  const std::string device = gpu_present ? device_name(*gpu) : hardware.kind;
  for (const Entry& entry : section.entries) {
    result.entries.push_back(
        audit_entry(entry, judge ? &*judge : nullptr, device, gpu_present ? gpu->driver : entry.driver));
  }
  return result;
}

}  // namespace tftune
