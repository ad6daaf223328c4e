// libtftune-ggml.so: waits in a process until ggml is about to place weights or run a graph, and only then loads the
// plug-in proper.
//
// It needs nothing but the C library. LD_PRELOAD reaches every child process, and a libstdc++ or libgomp that came in
// with it would displace the host's own, newer copy.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "address_space.h"
#include "strict.h"

#define EXPORTED __attribute__((visibility("default")))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool has_spoken_or_attached;
static bool is_ollamas_runner;
static pid_t unexplained_process;  ///< This one, if it is to explain its time and the plug-in proper will not.

static bool is_ollama(void) { return strncmp(program_invocation_short_name, "ollama", strlen("ollama")) == 0; }

static void step_aside(const char* reason) {
  (is_ollamas_runner ? refuse_for_parent : refuse)(reason);
  fprintf(stderr, "tftune: stepping aside, since %s\n", reason);
  has_spoken_or_attached = true;
}

/// For a reason that lies in the program's ggml.
static void step_aside_from_ggml(const char* reason) {
  if (is_ollama()) fputs("tftune: Ollama can be served from 0.30 on, and on x86-64 from 0.12.6 on\n", stderr);
  step_aside(reason);
}

struct NthLibrary {
  int skipped;
  char name[PATH_MAX];
};

static int name_nth_library(struct dl_phdr_info* library, size_t size, void* data) {
  (void)size;
  struct NthLibrary* wanted = data;
  if (wanted->skipped-- > 0) return 0;
  snprintf(wanted->name, sizeof wanted->name, "%s", library->dlpi_name);
  return 1;
}

static Dl_info library_at(const void* address) {
  Dl_info info = {0};
  dladdr(address, &info);
  return info;
}

/// Also in libraries that were opened with RTLD_LOCAL, but not in this one. A library that has it stays loaded.
static void* find_anywhere(const char* name) {
  void* address = dlsym(RTLD_NEXT, name);
  // Calling dlopen from within dl_iterate_phdr could deadlock with another thread's dlopen.
  for (int index = 0; address == NULL; ++index) {
    struct NthLibrary nth = {.skipped = index};
    if (dl_iterate_phdr(name_nth_library, &nth) == 0) break;
    void* library = dlopen(nth.name, RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL) continue;
    address = dlsym(library, name);
    if (library_at(address).dli_fbase == library_at(&mutex).dli_fbase) address = NULL;
    if (address == NULL) dlclose(library);
  }
  dlerror();
  return address;
}

static void load_plugin(void* cpu_backend) {
  // libgomp pins the thread that loads it, if OMP_PROC_BIND is set. The host may not use OpenMP at all. This
  // library cannot link hwloc, which would then come into every process.
  cpu_set_t cpus[8];
  const bool has_cpus = sched_getaffinity(0, sizeof cpus, cpus) == 0;
  char own[PATH_MAX] = "";
  char file[PATH_MAX];
  snprintf(file, sizeof file, "%s/%s", dirname(realpath(library_at(&mutex).dli_fname, own)), TFTUNE_PLUGIN_FILE);
  void* plugin = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  const char* (*attach)(void*, void* (*)(const char*), bool, void (*)(const char*)) =
      plugin != NULL ? dlsym(plugin, "tftune_ggml_attach") : NULL;
  const char* objection = attach != NULL ? attach(cpu_backend, find_anywhere, unexplained_process != 0, refuse) : NULL;
  if (attach == NULL) {
    step_aside(dlerror());
  } else if (objection != NULL) {
    step_aside_from_ggml(objection);
  } else {
    unexplained_process = 0;
  }
  if (has_cpus) sched_setaffinity(0, sizeof cpus, cpus);
}

static void attach_once(void* cpu_backend) {
  pthread_mutex_lock(&mutex);
  if (!has_spoken_or_attached) {
    const char* objection = why_addresses_are_scarce();
    objection != NULL ? step_aside(objection) : load_plugin(cpu_backend);
  }
  has_spoken_or_attached = true;
  pthread_mutex_unlock(&mutex);
}

/// With LD_PRELOAD this comes before ggml's function of the same name. A loader uses it to ask for the extra buffer
/// types, by which time every back end is there, however it was linked. With repacking off it does not ask, but it
/// still sets the threads before its first graph. A BLAS back end has threads too, but no extra buffer types.
EXPORTED void* ggml_backend_reg_get_proc_address(void* backend, const char* name) {
  static void* (*_Atomic original)(void*, const char*);
  if (original == NULL) original = find_anywhere("ggml_backend_reg_get_proc_address");
  if (original == NULL) return NULL;
  void* address = original(backend, name);
  static const char extra_types[] = "ggml_backend_dev_get_extra_bufts";
  const bool is_cue = strcmp(name, extra_types) == 0 || strcmp(name, "ggml_backend_set_n_threads") == 0;
  if (is_cue && address != NULL && original(backend, extra_types) != NULL) attach_once(backend);
  return address;
}

static const char* backend_name(void* backend) {
  (void)backend;
  return "tftune";
}

static size_t no_devices(void* backend) {
  (void)backend;
  return 0;
}

/// ggml calls this in the library that GGML_BACKEND_PATH names, and expects a back end. This one has no device.
EXPORTED void* ggml_backend_init(void) {
  static struct {
    int api_version;
    void* functions[16];
  } backend = {.functions = {backend_name, no_devices}};
  int* (*registration)(void) = find_anywhere("ggml_backend_cpu_reg");
  if (registration == NULL) {
    if (!has_spoken_or_attached) step_aside_from_ggml("this program has not loaded ggml's CPU back end as a library");
    return NULL;
  }
  int* cpu_backend = registration();
  attach_once(cpu_backend);
  backend.api_version = *cpu_backend;
  return &backend;
}

struct Search {
  const char* text;
  bool found;
};

/// Looks at the first object alone, which is the program.
static int search_program(struct dl_phdr_info* program, size_t size, void* data) {
  (void)size;
  struct Search* search = data;
  for (const ElfW(Phdr)* part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; ++part) {
    if (part->p_type != PT_LOAD || (part->p_flags & (PF_R | PF_W)) != PF_R) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
    const void* start = (void*)(program->dlpi_addr + part->p_vaddr);
    search->found |= memmem(start, part->p_filesz, search->text, strlen(search->text) + 1) != NULL;
  }
  return 1;
}

static bool program_holds(const char* text) {
  struct Search search = {.text = text};
  dl_iterate_phdr(search_program, &search);
  return search.found;
}

/// Before 0.30, Ollama has all of ggml linked in but the back ends, so it calls no function that this library could
/// replace. It does load the library that a variable names, after its own.
static void enter_ollama(void) {
  const char* own = library_at(&mutex).dli_fname;
  const char* named = getenv("GGML_BACKEND_PATH");
  const char* objection = why_addresses_are_scarce();
  if (objection != NULL) {
    step_aside(objection);
  } else if (!program_holds("GGML_BACKEND_PATH")) {
    step_aside_from_ggml("this Ollama loads no back end but its own");
  } else if (named == NULL) {
    setenv("GGML_BACKEND_PATH", own, 1);
  } else if (strstr(named, "libtftune-ggml") == NULL) {
    step_aside("GGML_BACKEND_PATH names another library, and Ollama loads only one");
  }
}

/// No code but ggml's own has the name of its variable GGML_NO_BACKTRACE.
__attribute__((constructor)) static void notice_static_ggml(int count, char** words) {
  if (is_ollama()) {
    is_ollamas_runner = count > 1 && strcmp(words[1], "runner") == 0;
    if (!is_ollamas_runner) expect_refusals();
    if (program_holds("GGML_ASSERT(%s) failed")) enter_ollama();
  } else if (program_holds("GGML_NO_BACKTRACE")) {
    step_aside("this program has ggml linked statically; build it with -DBUILD_SHARED_LIBS=ON");
  }
}

static bool is_the_command(void) {
  const char* command = getenv("TFTUNE_COMMAND_PID");
  return command != NULL && strtol(command, NULL, 10) == getpid();
}

static volatile sig_atomic_t python_explains;
static void on_explained(int signal_number) { python_explains = signal_number; }

/// A Python that explains its Triton kernels tells the command so, with a signal that is otherwise ignored.
__attribute__((constructor)) static void notice_explain(void) {
  if (!is_on("TFTUNE_EXPLAIN")) return;
  unexplained_process = getpid();
  if (is_the_command()) signal(SIGURG, on_explained);
}

/// The variable reaches every process of a script. Of those without ggml, only the command of `tftune run` speaks.
__attribute__((destructor)) static void notice_unexplained(void) {
  if (unexplained_process != getpid()) return;
  if (has_spoken_or_attached || dlsym(RTLD_DEFAULT, "ggml_init") != NULL || (is_the_command() && !python_explains))
    fprintf(stderr, "tftune: nothing to explain: the plug-in served no model in %s\n", program_invocation_short_name);
}

/// A process without a model says nothing: it may be llama-server's router, whose children load the models. A program
/// may have ggml from its start, or load it later.
__attribute__((constructor, destructor)) static void notice_old_ggml(void) {
  if (has_spoken_or_attached) return;
  if (dlsym(RTLD_DEFAULT, "ggml_init") != NULL && dlsym(RTLD_DEFAULT, "ggml_version") == NULL)
    step_aside("the program's ggml is too old");
  dlerror();
}
