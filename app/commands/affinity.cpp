// These are Linux's calls, and not hwloc's, since the mask must be read before any library is initialised.
#include <sched.h>

#include "base/threads.hpp"
#include "commands/commands.hpp"

namespace tftune::app {
namespace {

cpu_set_t starting_cpus[8];  // Linux supports at most 8192 CPUs.

void save_starting_cpus() { sched_getaffinity(0, sizeof starting_cpus, starting_cpus); }

/// The loader calls what is in this section before it initialises any shared library.
[[gnu::used, gnu::section(".preinit_array")]] void (*const before_libraries)() = save_starting_cpus;

}  // namespace

void restore_starting_cpus() {
  sched_setaffinity(0, sizeof starting_cpus, starting_cpus);
  // libgomp pins this thread as it is loaded. Clang's runtime does so at the first question about places.
  bound_cpus();
  sched_setaffinity(0, sizeof starting_cpus, starting_cpus);
}

}  // namespace tftune::app
