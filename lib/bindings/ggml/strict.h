// Strict mode, which TFTUNE_STRICT turns on.
#pragma once

#include <stdbool.h>

#define HIDDEN __attribute__((visibility("hidden")))

/// Whether a variable is set, and to something other than 0.
HIDDEN bool is_on(const char* variable);

/// In strict mode, gives the reason and ends the process with code 4. Otherwise it does nothing.
HIDDEN void refuse(const char* reason);

/// Ollama's server would wait for ever for a runner that ends as it starts. So the server calls the first of these, and
/// such a runner the second, which in strict mode ends the server with code 4.
HIDDEN void expect_refusals(void);
HIDDEN void refuse_for_parent(const char* reason);
