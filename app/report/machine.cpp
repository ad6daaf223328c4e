// A device's description, and the limits that `detect --measure` measured on it.

#include "base/text.hpp"
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

Html fact(std::string_view name, std::string_view value, std::string_view detail = "") {
  return html("<div><dt>{}</dt><dd>{}{}</dd></div>", name, value, unless_empty("<small>{}</small>", detail));
}

Html cpu_facts(const CpuInfo& cpu) {
  Html facts = fact("Cores", fmt::format("{}", cpu.physical_cores),
                    fmt::format("{}, {}", counted(cpu.packages, "package"), counted(cpu.numa_nodes, "NUMA node")));
  facts += fact("Usable threads", fmt::format("{} of {}", cpu.usable_threads, cpu.logical_cpus),
                cpu.quota_cpus > 0 ? fmt::format("a quota of {:.3g} CPUs", cpu.quota_cpus) : "");
  for (const CacheInfo& cache : cpu.caches) {
    facts += fact(fmt::format("L{}", cache.level), format_bytes(cache.size_bytes),
                  fmt::format("{}{}", cache.count == 1 ? "one for all" : fmt::format("each of {}", cache.count),
                              cache.assumed ? ", assumed" : ""));
  }
  if (cpu.memory_bytes > 0) facts += fact("Memory", format_bytes(cpu.memory_bytes));
  return facts;
}

Html stored_cpu_facts(const Hardware& cpu) {
  Html facts = fact("Cores", fmt::format("{}", cpu.physical_cores), counted(cpu.logical_cpus, "logical CPU"));
  int level = 0;
  for (const int64_t bytes : {cpu.l1_bytes, cpu.l2_bytes, cpu.l3_bytes}) {
    ++level;
    if (bytes > 0) facts += fact(fmt::format("L{}", level), format_bytes(bytes));
  }
  return facts;
}

Html gpu_facts(const GpuInfo& gpu) {
  Html facts =
      fact("Type", gpu.software ? "software" : gpu.type, gpu.software ? "its times say nothing of a GPU's" : "");
  facts += fact("Memory", format_bytes(gpu.memory_bytes));
  if (gpu.compute_units > 0) facts += fact("Compute units", std::to_string(gpu.compute_units));
  facts += fact("Subgroup", counted(gpu.subgroup_size, "thread"));
  facts += fact("Vulkan", gpu.api_version, gpu.driver);
  return facts;
}

}  // namespace

Html machine_part(const DeviceResults& device) {
  const Hardware& hardware = device.hardware;
  Html facts;
  if (hardware.kind == "gpu") {
    facts = fact("Vendor and device", fmt::format("{:04x}:{:04x}", hardware.vendor_id, hardware.device_id));
    if (device.gpu) facts += gpu_facts(*device.gpu);
  } else {
    facts = fact("Kernels", hardware.isa, hardware.architecture + ", " + hardware.microarchitecture);
    facts += device.cpu ? cpu_facts(*device.cpu) : stored_cpu_facts(hardware);
  }
  Html limits;
  for (const MeasuredLimit& limit : device.limits) {
    limits += fact(limit.name, figure_text(limit.value) + " " + limit.unit,
                   hardware.kind == "cpu" ? counted(limit.threads, "thread") : "");
  }
  return html("<div class=\"card\"><dl class=\"facts\">{}</dl>{}</div>\n", facts,
              unless_empty("<dl class=\"facts\">{}</dl>", limits));
}

}  // namespace tftune::app::report
