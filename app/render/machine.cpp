#include "render/machine.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "machine/cpu.hpp"
#include "machine/isa.hpp"
#include "problem/text.hpp"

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

/// The bound keeps the products that defaults are computed from within range.
int count_at(const Json& json, const char* key) { return static_cast<int>(integer_at(json, key, 0, mebi)); }

bool flag_at(const Json& json, const char* key) { return json.contains(key) && json[key] == true; }

CpuInfo cpu_from(const Json& json) {
  CpuInfo cpu{.architecture = text_at(json, "architecture"),
              .model = text_at(json, "model"),
              .microarchitecture = text_at(json, "microarchitecture"),
              .packages = count_at(json, "packages"),
              .numa_nodes = count_at(json, "numa_nodes"),
              .physical_cores = count_at(json, "physical_cores"),
              .logical_cpus = count_at(json, "logical_cpus"),
              .usable_threads = count_at(json, "usable_threads"),
              .quota_cpus = number_at(json, "quota_cpus"),
              .memory_bytes = integer_at(json, "memory_bytes")};
  for (const Json& extension : array_at(json, "isa")) {
    if (!extension.is_string()) reject("'isa' must be a list of names");
    cpu.isa.push_back(lower_case(trim(extension.get<std::string>())));
  }
  for (const Json& kind : array_at(json, "core_kinds")) {
    cpu.core_kinds.push_back({count_at(kind, "physical_cores"), count_at(kind, "logical_cpus")});
  }
  for (const Json& cache : array_at(json, "caches")) {
    cpu.caches.push_back({.level = static_cast<int>(integer_at(cache, "level", 1, 5)),
                          .size_bytes = integer_at(cache, "size_bytes", 0, 64 * gibi),
                          .line_bytes = count_at(cache, "line_bytes"),
                          .count = count_at(cache, "count"),
                          .shared_by_cpus = count_at(cache, "shared_by_cpus"),
                          .assumed = flag_at(cache, "assumed")});
  }
  complete(cpu);
  return cpu;
}

GpuInfo gpu_from(const Json& json) {
  return {.index = count_at(json, "index"),
          .name = text_at(json, "name"),
          .type = text_at(json, "type"),
          .software = flag_at(json, "software"),
          .vendor_id = static_cast<uint32_t>(integer_at(json, "vendor_id", 0, UINT32_MAX)),
          .device_id = static_cast<uint32_t>(integer_at(json, "device_id", 0, UINT32_MAX)),
          .driver = text_at(json, "driver"),
          .api_version = text_at(json, "api_version"),
          .unusable = text_at(json, "unusable"),
          .memory_bytes = integer_at(json, "memory_bytes"),
          .max_allocation_bytes = integer_at(json, "max_allocation_bytes"),
          .subgroup_size = count_at(json, "subgroup_size"),
          .max_workgroup_threads = count_at(json, "max_workgroup_threads"),
          .max_workgroups = integer_at(json, "max_workgroups"),
          .shared_memory_bytes = static_cast<int>(integer_at(json, "shared_memory_bytes", 0, INT32_MAX)),
          .compute_units = count_at(json, "compute_units"),
          .float64 = flag_at(json, "float64"),
          .int64 = flag_at(json, "int64"),
          .matrix_units = flag_at(json, "matrix_units")};
}

}  // namespace

Machine machine_from(const Json& json) {
  Machine machine{.cpu = in_context("cpu", [&] { return cpu_from(object_at(json, "cpu")); })};
  for (const Json& gpu : array_at(json, "gpus")) {
    machine.gpus.push_back(in_context("gpus", [&] { return gpu_from(gpu); }));
  }
  return machine;
}

Machine read_machine(const std::filesystem::path& file) {
  const Json json = read_json(file, max_results_bytes);
  const Json& machine = json.contains("machine") ? json["machine"] : json;
  if (!machine.contains("cpu")) reject("{} describes no machine; `tftune detect --json` writes one", file.string());
  return in_context(file.string(), [&] { return machine_from(machine); });
}

Json machine_json(const Machine& machine) {
  Json json{{"cpu", cpu_json(machine.cpu)}, {"gpus", Json::array()}};
  for (const GpuInfo& gpu : machine.gpus) json["gpus"].push_back(gpu_json(gpu));
  return json;
}

}  // namespace tftune::app
