#include "render/machine.hpp"

#include "machine/isa.hpp"

namespace tftune::app {
namespace {

Json cpu_json(const CpuInfo& cpu) {
  Json json{{"architecture", cpu.architecture},
            {"model", cpu.model},
            {"microarchitecture", cpu.microarchitecture},
            {"isa", cpu.isa},
            {"kernel_isa", to_string(kernel_isa(cpu))},
            {"packages", cpu.packages},
            {"numa_nodes", cpu.numa_nodes},
            {"physical_cores", cpu.physical_cores},
            {"logical_cpus", cpu.logical_cpus},
            {"usable_threads", cpu.usable_threads},
            {"quota_cpus", cpu.quota_cpus},
            {"memory_bytes", cpu.memory_bytes}};
  for (const CoreKind& kind : cpu.core_kinds) {
    json["core_kinds"].push_back({{"physical_cores", kind.physical_cores}, {"logical_cpus", kind.logical_cpus}});
  }
  for (const CacheInfo& cache : cpu.caches) {
    json["caches"].push_back({{"level", cache.level},
                              {"size_bytes", cache.size_bytes},
                              {"line_bytes", cache.line_bytes},
                              {"count", cache.count},
                              {"shared_by_cpus", cache.shared_by_cpus},
                              {"assumed", cache.assumed}});
  }
  return json;
}

Json gpu_json(const GpuInfo& gpu) {
  return {{"index", gpu.index},
          {"name", gpu.name},
          {"type", gpu.type},
          {"software", gpu.software},
          {"vendor_id", gpu.vendor_id},
          {"device_id", gpu.device_id},
          {"driver", gpu.driver},
          {"api_version", gpu.api_version},
          {"unusable", gpu.unusable},
          {"memory_bytes", gpu.memory_bytes},
          {"max_allocation_bytes", gpu.max_allocation_bytes},
          {"subgroup_size", gpu.subgroup_size},
          {"max_workgroup_threads", gpu.max_workgroup_threads},
          {"max_workgroups", gpu.max_workgroups},
          {"shared_memory_bytes", gpu.shared_memory_bytes},
          {"compute_units", gpu.compute_units},
          {"float64", gpu.float64},
          {"int64", gpu.int64},
          {"matrix_units", gpu.matrix_units}};
}

}  // namespace

Json machine_json(const Machine& machine) {
  Json json{{"cpu", cpu_json(machine.cpu)}, {"gpus", Json::array()}};
  for (const GpuInfo& gpu : machine.gpus) json["gpus"].push_back(gpu_json(gpu));
  return json;
}

}  // namespace tftune::app
