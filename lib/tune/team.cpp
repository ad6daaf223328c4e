#include "tune/team.hpp"

#include <sched.h>

#include <mutex>

#include "core/threads.hpp"

namespace tftune {

void settle_team(int threads) {
  if (threads == 1) {
    omp_pause_resource_all(omp_pause_soft);
    return;
  }
  cpu_set_t taken;
  CPU_ZERO(&taken);
  std::mutex mutex;
  parallel(threads, [&](int /*thread*/, int /*team*/) {
    const std::scoped_lock lock(mutex);
    cpu_set_t allowed;
    if (CPU_ISSET(sched_getcpu(), &taken) && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
      cpu_set_t free;
      CPU_XOR(&free, &allowed, &taken);
      CPU_AND(&free, &free, &allowed);
      // Narrowing the mask moves the thread at once, and widening it again does not move it back.
      sched_setaffinity(0, sizeof free, &free);
      sched_setaffinity(0, sizeof allowed, &allowed);
    }
    CPU_SET(sched_getcpu(), &taken);
  });
}

}  // namespace tftune
