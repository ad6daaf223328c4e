// Fills a CpuInfo from hwloc, for this machine or from an XML file.
#include <algorithm>
#include <charconv>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "machine/cpu.hpp"
#include "machine/hwloc_handles.hpp"
#include "machine/isa.hpp"
#include "machine/limits.hpp"

namespace tftune {
namespace {

/// Under a cpuset hwloc keeps the packages and caches that have allowed memory but no allowed CPU.
std::vector<hwloc_obj_t> objects_with_cpus(hwloc_topology_t topology, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_obj_by_type(topology, type, object)) != nullptr;) {
    if (hwloc_bitmap_iszero(object->cpuset) == 0) objects.push_back(object);
  }
  return objects;
}

std::vector<CacheInfo> caches_of(hwloc_topology_t topology) {
  std::vector<CacheInfo> caches;
  for (const auto type :
       {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L4CACHE, HWLOC_OBJ_L5CACHE}) {
    for (hwloc_obj_t object : objects_with_cpus(topology, type)) {
      const CacheInfo cache{.level = static_cast<int>(object->attr->cache.depth),
                            .size_bytes = static_cast<int64_t>(std::min<uint64_t>(object->attr->cache.size, 64 * gibi)),
                            .line_bytes = static_cast<int>(object->attr->cache.linesize),
                            .shared_by_cpus = hwloc_bitmap_weight(object->cpuset)};
      const auto same = std::ranges::find_if(caches, [&](const CacheInfo& other) {
        return other.level == cache.level && other.size_bytes == cache.size_bytes;
      });
      if (same == caches.end()) {
        caches.push_back(cache);
      } else {
        ++same->count;
        same->shared_by_cpus = std::max(same->shared_by_cpus, cache.shared_by_cpus);
      }
    }
  }
  return caches;
}

/// Empty unless hwloc's kinds cover every CPU.
std::vector<CoreKind> core_kinds_of(hwloc_topology_t topology, int logical_cpus) {
  std::vector<CoreKind> kinds;
  const Bitmap cpus = new_bitmap();
  for (int kind = hwloc_cpukinds_get_nr(topology, 0) - 1; kind >= 0; --kind) {
    hwloc_cpukinds_get_info(topology, kind, cpus.get(), nullptr, nullptr, nullptr, 0);
    const int logical = hwloc_get_nbobjs_inside_cpuset_by_type(topology, cpus.get(), HWLOC_OBJ_PU);
    const int physical = hwloc_get_nbobjs_inside_cpuset_by_type(topology, cpus.get(), HWLOC_OBJ_CORE);
    if (logical > 0) kinds.push_back({physical > 0 ? physical : logical, logical});
    logical_cpus -= logical;
  }
  return logical_cpus == 0 ? kinds : std::vector<CoreKind>{};
}

/// hwloc puts a CPU's names on its package, or on the root where packages are unknown.
std::string info_of(hwloc_topology_t topology, const char* name) {
  for (hwloc_obj_t object = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); object; object = object->parent) {
    if (const char* value = hwloc_obj_get_info_by_name(object, name)) return std::string(trim(value));
  }
  return "";
}

CpuInfo cpu_of(hwloc_topology_t topology) {
  const auto count = [&](hwloc_obj_type_t type) { return static_cast<int>(objects_with_cpus(topology, type).size()); };
  CpuInfo cpu;
  cpu.architecture = info_of(topology, "Architecture");
  cpu.model = info_of(topology, "CPUModel");
  for (const char* name : {"CPUVendor", "CPUFamilyNumber", "CPUModelNumber", "CPUImplementer", "CPUPart"}) {
    const std::string value = info_of(topology, name);
    if (!value.empty()) cpu.microarchitecture += (cpu.microarchitecture.empty() ? "" : "-") + value;
  }
  cpu.packages = count(HWLOC_OBJ_PACKAGE);
  cpu.numa_nodes = count(HWLOC_OBJ_NUMANODE);
  cpu.logical_cpus = cpu.usable_threads = count(HWLOC_OBJ_PU);
  cpu.physical_cores = count(HWLOC_OBJ_CORE) > 0 ? count(HWLOC_OBJ_CORE) : cpu.logical_cpus;
  cpu.memory_bytes = static_cast<int64_t>(hwloc_get_root_obj(topology)->total_memory);
  cpu.core_kinds = core_kinds_of(topology, cpu.logical_cpus);
  cpu.caches = caches_of(topology);
  complete(cpu);
  return cpu;
}

/// The major version of hwloc's format; 0 if the file names none.
int xml_version(std::string_view xml) {
  constexpr std::string_view start = "<topology version=";
  const size_t at = xml.find(start);
  int version = 0;
  // One more character is the quote.
  if (at != std::string_view::npos && at + start.size() < xml.size()) {
    std::from_chars(xml.data() + at + start.size() + 1, xml.data() + xml.size(), version);
  }
  return version;
}

}  // namespace

CpuInfo detect_cpu() { return detect_host_cpu().info; }

HostCpu detect_host_cpu() {
  const Topology topology = new_topology();
  // Otherwise hwloc moves the calling thread to every CPU in turn, which is slow and disturbs the host.
  hwloc_topology_set_flags(topology.get(), HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology.get()) != 0) fail(ErrorKind::system, "hwloc cannot read this machine's topology");
  CpuInfo cpu = cpu_of(topology.get());
  cpu.isa = detect_extensions();
  if (const char* widest = std::getenv("TFTUNE_ISA"); widest != nullptr && *widest != '\0') {
    limit_isa(cpu, parse_isa(widest));
  }
  const CgroupLimits limits = read_cgroup_limits();
  cpu.usable_threads = std::min(cpu.logical_cpus, allowed_threads(limits));
  cpu.quota_cpus = limits.cpus.value_or(0);
  if (limits.memory_bytes && (cpu.memory_bytes == 0 || *limits.memory_bytes < cpu.memory_bytes)) {
    cpu.memory_bytes = *limits.memory_bytes;
  }
  return {cpu, std::min(cpu.logical_cpus, most_threads(limits))};
}

CpuInfo read_topology(const std::filesystem::path& xml_file) {
  std::string xml = read_file(xml_file, 64 * mebi);
  // Without its libxml2 plugin hwloc reads only what it wrote itself: no byte order mark, carriage return or blank
  // line.
  xml.erase(0, xml.find('<'));
  std::ranges::replace(xml, '\r', '\n');
  xml.erase(std::unique(xml.begin(), xml.end(), [](char one, char next) { return one == '\n' && next == '\n'; }),
            xml.end());
  const Topology topology = new_topology();
  if (xml.find("</topology>") == std::string::npos ||
      hwloc_topology_set_xmlbuffer(topology.get(), xml.c_str(), static_cast<int>(xml.size() + 1)) != 0 ||
      hwloc_topology_load(topology.get()) != 0) {
    if (const int version = xml_version(xml), own = HWLOC_API_VERSION >> 16; version > own) {
      reject(
          "{0}: written by hwloc {1}, and this build has hwloc {2}; convert it where hwloc {1} is, with "
          "`lstopo -i {0} --export-xml-flags v{2} FILE.xml`",
          xml_file.string(), version, own);
    }
    reject("{}: not a whole hwloc topology in UTF-8 XML; write one with `lstopo FILE.xml`", xml_file.string());
  }
  return cpu_of(topology.get());
}

}  // namespace tftune
