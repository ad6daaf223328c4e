#include "tune/measure/team.hpp"

#include <sched.h>

#include <cstring>
#include <mutex>

#include "base/threads.hpp"

namespace tftune {
namespace {

/// Narrowing the mask moves the thread at once, and widening it again does not move it back.
void move_within(const cpu_set_t& wanted) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t both;
  CPU_AND(&both, &wanted, &allowed);
  sched_setaffinity(0, sizeof both, &both);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

void move_to_cpu(int cpu) {
  if (cpu == sched_getcpu()) return;
  cpu_set_t wanted;
  CPU_ZERO(&wanted);
  CPU_SET(cpu, &wanted);
  move_within(wanted);
}

void settle_team(int threads) {
  if (threads == 1) {
    omp_pause_resource_all(omp_pause_soft);
    return;
  }
  cpu_set_t free;
  std::memset(&free, 0xff, sizeof free);
  // The calling thread stays where it is.
  CPU_CLR(sched_getcpu(), &free);
  std::mutex mutex;
  parallel(threads, [&](int thread, int /*team*/) {
    if (thread == 0) return;
    const std::scoped_lock lock(mutex);
    if (!CPU_ISSET(sched_getcpu(), &free)) move_within(free);
    CPU_CLR(sched_getcpu(), &free);
  });
}

}  // namespace tftune
