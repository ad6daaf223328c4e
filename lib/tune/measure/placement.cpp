#include "tune/measure/placement.hpp"

#include <sched.h>

#include "base/threads.hpp"
#include "machine/affinity.hpp"

namespace tftune {

void move_to_cpu(int cpu) {
  if (cpu != sched_getcpu()) const BoundThread moved([&](int other) { return other == cpu; });
}

void settle_threads(int threads) {
  if (threads == 1) return end_idle_threads();
  std::set<int> taken{sched_getcpu()};  // The calling thread stays where it is.
  const auto is_free = [&](int cpu) { return !taken.contains(cpu); };
  std::mutex mutex;
  parallel(threads, [&](int thread, int /*team*/) {
    if (thread == 0) return;
    const std::scoped_lock lock(mutex);
    if (!is_free(sched_getcpu())) const BoundThread moved(is_free);
    taken.insert(sched_getcpu());
  });
}

}  // namespace tftune
