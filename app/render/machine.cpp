#include "render/machine.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "machine/cpu.hpp"
#include "machine/isa.hpp"
#include "problem/text.hpp"
#include "profile/migration.hpp"

namespace tftune::app {
namespace {

// These call visit(key, field) for each plain field. Further arguments are the most and the least that may be read.

void visit_fields(CpuInfo& cpu, const auto& visit) {
  visit("architecture", cpu.architecture);
  visit("model", cpu.model);
  visit("microarchitecture", cpu.microarchitecture);
  visit("packages", cpu.packages);
  visit("numa_nodes", cpu.numa_nodes);
  visit("physical_cores", cpu.physical_cores);
  visit("logical_cpus", cpu.logical_cpus);
  visit("usable_threads", cpu.usable_threads);
  visit("quota_cpus", cpu.quota_cpus);
  visit("memory_bytes", cpu.memory_bytes, INT64_MAX);
}

void visit_fields(CoreKind& kind, const auto& visit) {
  visit("physical_cores", kind.physical_cores);
  visit("logical_cpus", kind.logical_cpus);
}

void visit_fields(CacheInfo& cache, const auto& visit) {
  visit("level", cache.level, 5, 1);
  visit("size_bytes", cache.size_bytes, 64 * gibi);
  visit("line_bytes", cache.line_bytes);
  visit("count", cache.count);
  visit("shared_by_cpus", cache.shared_by_cpus);
  visit("assumed", cache.assumed);
}

void visit_fields(GpuInfo& gpu, const auto& visit) {
  visit("index", gpu.index);
  visit("name", gpu.name);
  visit("type", gpu.type);
  visit("software", gpu.software);
  visit("vendor_id", gpu.vendor_id, UINT32_MAX);
  visit("device_id", gpu.device_id, UINT32_MAX);
  visit("driver", gpu.driver);
  visit("api_version", gpu.api_version);
  visit("unusable", gpu.unusable);
  visit("memory_bytes", gpu.memory_bytes, INT64_MAX);
  visit("max_allocation_bytes", gpu.max_allocation_bytes, INT64_MAX);
  visit("subgroup_size", gpu.subgroup_size);
  visit("max_workgroup_threads", gpu.max_workgroup_threads);
  visit("max_workgroups", gpu.max_workgroups, INT64_MAX);
  visit("shared_memory_bytes", gpu.shared_memory_bytes, INT32_MAX);
  visit("compute_units", gpu.compute_units);
  visit("float64", gpu.float64);
  visit("int64", gpu.int64);
  visit("matrix_units", gpu.matrix_units);
}

Json fields_json(auto part) {
  Json json;
  visit_fields(part, [&](const char* key, const auto& value, auto... /*bounds*/) { json[key] = value; });
  return json;
}

/// The default upper bound prevents overflow when default configs multiply these counts.
template <class Part>
Part fields_from(const Json& json) {
  Part part;
  visit_fields(part, [&]<class T>(const char* key, T& value, int64_t most = mebi, int64_t least = 0) {
    if constexpr (std::is_same_v<T, std::string>)
      value = text_at(json, key);
    else if constexpr (std::is_same_v<T, double>)
      value = number_at(json, key);
    else if constexpr (std::is_same_v<T, bool>)
      value = json.contains(key) && json[key] == true;
    else
      value = static_cast<T>(integer_at(json, key, least, most));
  });
  return part;
}

CpuInfo cpu_from(const Json& json) {
  auto cpu = fields_from<CpuInfo>(json);
  for (const Json& extension : array_at(json, "isa")) {
    if (!extension.is_string()) reject("'isa' must be a list of names");
    cpu.isa.push_back(lower_case(trim(extension.get<std::string>())));
  }
  for (const Json& kind : array_at(json, "core_kinds")) cpu.core_kinds.push_back(fields_from<CoreKind>(kind));
  for (const Json& cache : array_at(json, "caches")) cpu.caches.push_back(fields_from<CacheInfo>(cache));
  complete(cpu);
  return cpu;
}

}  // namespace

Machine machine_from(const Json& json) {
  Machine machine{.cpu = in_context("cpu", [&] { return cpu_from(object_at(json, "cpu")); })};
  for (const Json& gpu : array_at(json, "gpus")) {
    machine.gpus.push_back(in_context("gpus", [&] { return fields_from<GpuInfo>(gpu); }));
  }
  for (const Json& gpu : json.contains("cuda_gpus") ? array_at(json, "cuda_gpus") : Json::array()) {
    machine.cuda_gpus.push_back(in_context("cuda_gpus", [&] { return fields_from<GpuInfo>(gpu); }));
  }
  return machine;
}

Machine read_machine(const std::filesystem::path& file) {
  Json json = read_json(file, max_results_bytes);
  in_context(file.string(), [&] { migrate_results(json); });
  const Json& machine = json.contains("machine") ? json["machine"] : json;
  if (!machine.contains("cpu")) reject("{} describes no machine; `tftune detect --json` writes one", file.string());
  return in_context(file.string(), [&] { return machine_from(machine); });
}

Json machine_json(const Machine& machine) {
  Json cpu = fields_json(machine.cpu);
  cpu.update({{"isa", machine.cpu.isa}, {"kernel_isa", to_string(kernel_isa(machine.cpu))}});
  for (const CoreKind& kind : machine.cpu.core_kinds) cpu["core_kinds"].push_back(fields_json(kind));
  for (const CacheInfo& cache : machine.cpu.caches) cpu["caches"].push_back(fields_json(cache));
  Json json{{"cpu", cpu}, {"gpus", Json::array()}};
  for (const GpuInfo& gpu : machine.gpus) json["gpus"].push_back(fields_json(gpu));
  for (const GpuInfo& gpu : machine.cuda_gpus) json["cuda_gpus"].push_back(fields_json(gpu));
  return json;
}

}  // namespace tftune::app
