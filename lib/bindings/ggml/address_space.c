#define _GNU_SOURCE
#include "address_space.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

/// No limit is known to be large enough: the program allocates its caches only after its weights.
static bool is_limited(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

static bool never_overcommits(void) {
  FILE* file = fopen("/proc/sys/vm/overcommit_memory", "re");
  if (file == NULL) return false;
  const int mode = fgetc(file);
  fclose(file);
  return mode == '2';
}

/// As after mlockall(MCL_FUTURE). A locked page cannot be invalidated.
static bool locks_new_mappings(void) {
  void* page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return errno == EAGAIN;
  const bool locked = msync(page, 1, MS_INVALIDATE) != 0 && errno == EBUSY;
  munmap(page, 1);
  return locked;
}

const char* why_addresses_are_scarce(void) {
  if (is_limited(RLIMIT_AS)) return "packed weights would count against the limit on addresses (ulimit -v)";
  if (is_limited(RLIMIT_DATA)) return "packed weights would count against the limit on data (ulimit -d)";
  if (never_overcommits()) return "packed weights would count twice, as vm.overcommit_memory is 2";
  if (locks_new_mappings()) return "packed weights would count twice, as the program locks all its memory";
  return NULL;
}
