// hwloc's calls for Linux take a topology that is not loaded. Loading one costs milliseconds, and if HWLOC_XMLFILE is
// set it describes another machine, for which the portable calls bind nothing and these hide the CPUs that it lacks.
#include "machine/affinity.hpp"

#include <hwloc/linux.h>

#include "base/threads.hpp"
#include "machine/hwloc_handles.hpp"

namespace tftune {
namespace {

constexpr pid_t calling_thread = 0;

std::set<int> cpus_of_thread(hwloc_topology_t topology) {
  const Bitmap mask = new_bitmap();
  hwloc_linux_get_tid_cpubind(topology, calling_thread, mask.get());
  std::set<int> cpus;
  for (int cpu = -1; (cpu = hwloc_bitmap_next(mask.get(), cpu)) >= 0;) cpus.insert(cpu);
  return cpus;
}

/// Kept, since hwloc would otherwise open its plugins again just before each sample.
hwloc_topology_t binding_topology() {
  static hwloc_topology* const topology = new_topology().release();
  return topology;
}

void bind_thread(const std::set<int>& cpus) {
  const Bitmap mask = new_bitmap();
  for (const int cpu : cpus) hwloc_bitmap_set(mask.get(), cpu);
  hwloc_linux_set_tid_cpubind(binding_topology(), calling_thread, mask.get());
}

}  // namespace

std::set<int> allowed_cpus() {
  // With OMP_PROC_BIND the runtime has already narrowed this thread's mask to one place.
  const std::set<int> bound = bound_cpus();
  return bound.empty() ? cpus_of_thread(new_topology().get()) : bound;
}

BoundThread::BoundThread(const std::function<bool(int)>& wanted) : before_(cpus_of_thread(binding_topology())) {
  std::set<int> cpus = before_;
  std::erase_if(cpus, std::not_fn(wanted));
  bind_thread(cpus);
}

BoundThread::~BoundThread() { bind_thread(before_); }

}  // namespace tftune
