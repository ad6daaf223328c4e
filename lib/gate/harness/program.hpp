// One side of a gate between commands: a shell command, the folder that it runs in, and the worker that contains it.
#pragma once

#include <cmath>

#include "gate/round.hpp"
#include "gate/shell_command.hpp"
#include "tune/user/scratch_folder.hpp"
#include "tune/worker/worker_pool.hpp"

namespace tftune {

/// What the gate asks of all the runs that a harness makes for one listing or one round.
struct RunTerms {
  double patience_seconds = INFINITY;  ///< A run that takes longer counts as hung.
  int cpu = -1;                        ///< Unless negative, runs are bound to this CPU.
  /// Their times do not count, and their output is kept. They throw Error if they load code that is not this side's.
  bool trial = false;
  std::vector<std::string> launcher{};  ///< Goes before the shell, as a profiler does.

  /// A side that is bound to a CPU shares it with the other.
  bool by_cpu_time() const { return cpu >= 0; }
};

/// What a harness asks of one run.
struct ProgramRun {
  std::string text{};  ///< Unless empty, it runs in place of the command.
  std::vector<std::string> arguments{};
  Environment environment{};
  bool whole_output = false;   ///< The result has all its output, and the start of its errors.
  bool builds = false;         ///< It may compile, so the deadline moves by the time that it takes.
  bool unwatched = false;      ///< Even in a trial, since a watched program waits for its watcher.
  double stall_factor = 0;     ///< As in CommandOptions.
  double stalled_seconds = 0;  ///< Unless 0, it is ended after this long.
};

class Program {
 public:
  /// The deadline may move. With `memory`, runs report their peak memory.
  Program(GateSide gate_side, ShellCommand shell_command, const WorkerOptions& workers, double& deadline, bool memory)
      : side(gate_side), command(std::move(shell_command)), workers_(workers), deadline_(deadline), memory_(memory) {}

  /// Throws Stopped at the deadline, and Error if the command cannot be run or leaves processes running.
  CommandResult run(const ProgramRun& asked = {});

  /// A path in a folder of this program's own, at which nothing exists.
  std::filesystem::path scratch(const std::string& name);

  const GateSide side;
  const ShellCommand command;
  RunTerms terms;              ///< Each call of the harness brings its own.
  bool hides_suite = false;    ///< The suite is behind make or a script, and may not get added arguments.
  double longest_seconds = 0;  ///< Of the runs so far, but those that built or had a launcher.
  std::string lack{};          ///< The first advice that ShellCommand::check_trial gave.

 private:
  WorkerPool workers_;
  double& deadline_;
  bool memory_;
  std::optional<ScratchFolder> scratch_;
};

}  // namespace tftune
