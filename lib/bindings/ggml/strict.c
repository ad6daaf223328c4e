#define _GNU_SOURCE
#include "strict.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { refused_code = 4 };

bool is_on(const char* variable) {
  const char* value = getenv(variable);
  return value != NULL && strcmp(value, "") != 0 && strcmp(value, "0") != 0;
}

/// Other threads may be in the middle of a graph, so no exit handler may run.
static void stop(const char* reason, bool with_parent) {
  if (!is_on("TFTUNE_STRICT")) return;
  fprintf(stderr, "tftune: stopping %s, as strict mode asks: %s\n", program_invocation_short_name, reason);
  fflush(NULL);
  if (with_parent) kill(getppid(), SIGRTMIN);
  _exit(refused_code);
}

void refuse(const char* reason) { stop(reason, false); }
void refuse_for_parent(const char* reason) { stop(reason, true); }

static void on_refusal(int number) {
  (void)number;
  _exit(refused_code);
}

/// Go's runtime leaves this signal's handler in place.
void expect_refusals(void) {
  if (is_on("TFTUNE_STRICT")) signal(SIGRTMIN, on_refusal);
}
