// `tftune run` puts a folder with its sitecustomize.py first in PYTHONPATH. Launch scripts often set that variable
// anew, so a Python process gets the folder back here, before Python reads it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "strict.h"

__attribute__((constructor)) static void restore_python_path(void) {
  const char* folder = getenv("TFTUNE_PYTHON_STARTUP");
  if (folder == NULL || dlsym(RTLD_DEFAULT, "Py_Initialize") == NULL) {
    dlerror();
    return;
  }
  if (access(folder, R_OK) != 0) {
    refuse("the folder that TFTUNE_PYTHON_STARTUP names cannot be read");
    fprintf(stderr, "tftune: Triton's own tuner runs, since %s cannot be read\n", folder);
    unsetenv("TFTUNE_PYTHON_STARTUP");
    return;
  }
  const char* others = getenv("PYTHONPATH");
  if (others == NULL) others = "";
  if (strcspn(others, ":") == strlen(folder) && strncmp(others, folder, strlen(folder)) == 0) return;
  char* path = NULL;
  if (asprintf(&path, "%s%s%s", folder, *others == 0 ? "" : ":", others) < 0) return;
  setenv("PYTHONPATH", path, 1);
  free(path);
}
