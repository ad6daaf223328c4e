// Sends a llama-server that a router or a script has started through `tftune run`, which adds the settings for its
// model. The process stays the same, with its pipes.
#define _GNU_SOURCE
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "strict.h"

/// OpenMP has then bound this thread to one CPU already, and a new program would have no other.
static bool is_bound_by_openmp(void) {
  return getenv("OMP_PROC_BIND") != NULL || getenv("OMP_PLACES") != NULL || getenv("GOMP_CPU_AFFINITY") != NULL;
}

static void add_no_settings(const char* reason) {
  refuse(reason);
  fprintf(stderr, "tftune: added no settings, since %s\n", reason);
}

/// `tftune run` sets TFTUNE_LAUNCHER to itself if it has settings to hand down. TFTUNE_LAUNCHED is the process that it
/// has already seen.
__attribute__((constructor(101))) static void relaunch(int count, char** words) {
  char* launcher = getenv("TFTUNE_LAUNCHER");
  const char* launched = getenv("TFTUNE_LAUNCHED");
  if (launcher == NULL || count < 1 || (launched != NULL && strtol(launched, NULL, 10) == getpid())) return;
  char program[PATH_MAX];
  if (realpath("/proc/self/exe", program) == NULL) return;
  const char* name = strrchr(program, '/') + 1;
  if (strcmp(name, "llama-server") != 0 && strcmp(name, "llama") != 0) return;
  if (is_bound_by_openmp()) {
    add_no_settings("OMP_PROC_BIND, OMP_PLACES or GOMP_CPU_AFFINITY is set; unset it, or start the server directly");
    return;
  }
  char process[24];
  snprintf(process, sizeof process, "%d", getpid());
  setenv("TFTUNE_LAUNCHED", process, 1);
  char* command[count + 4];
  memcpy(command, (char*[]){launcher, "run", "--", program}, 4 * sizeof(char*));
  memcpy(command + 4, words + 1, count * sizeof(char*));
  execv(launcher, command);
  add_no_settings("the program that TFTUNE_LAUNCHER names does not start");
}
