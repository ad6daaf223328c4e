// Each subcommand declares its options and says what to run once they are parsed.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "tune/worker/worker_pool.hpp"

namespace tftune::app {

/// The process's exit codes. Scripts rely on them.
enum class Exit {
  success = 0,
  failed_check = 1,
  bad_input = 2,
  inconclusive = 3,
  machine_failed = 4,
  interrupted = 130
};

struct Command {
  const CLI::App* parser;
  std::function<Exit()> run;
};

using Commands = std::vector<Command>;

void add_detect(CLI::App& app, Commands& commands);
void add_ops(CLI::App& app, Commands& commands);
void add_gate(CLI::App& app, Commands& commands);
void add_profile(CLI::App& app, Commands& commands);
void add_layout(CLI::App& app, Commands& commands);
void add_report(CLI::App& app, Commands& commands);

// `words` are what follows the "--".
void add_bench(CLI::App& app, Commands& commands, const std::vector<std::string>& words);
void add_tune(CLI::App& app, Commands& commands, const std::vector<std::string>& words);
void add_run(CLI::App& app, Commands& commands, const std::vector<std::string>& words);

/// Prints the completions of the last word, one per line. `words` are the arguments after "tftune".
void complete(const CLI::App& app, std::vector<std::string> words);

/// With the profile that the user named, or else the one that the library finds. Where the library would warn and run
/// its defaults, a named profile that cannot be read is an error here.
Context context_with(const std::string& profile, int threads = 0);

/// Options for workers that run this executable. From here on, SIGINT, SIGTERM and SIGHUP stop the measuring, not the
/// process.
WorkerOptions start_measuring(bool under_load = false);

/// Adds --under-load, which TFTUNE_UNDER_LOAD=1 sets too.
CLI::Option* add_under_load(CLI::App& parser, bool& under_load);

/// With OMP_PROC_BIND or OMP_PLACES, OpenMP pins the main thread to one CPU, and every child process would inherit
/// that. This gives the thread back the CPUs that the process was started with.
void restore_starting_cpus();

}  // namespace tftune::app
