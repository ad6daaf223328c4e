// One side of a gate between commands: a shell command, the folder that it runs in, and the worker that contains it.
#pragma once

#include "tune/user/scratch_folder.hpp"
#include "tune/worker/worker_pool.hpp"

namespace tftune {

struct ShellCommand {
  std::string text;
  std::filesystem::path folder{};  ///< Empty for the caller's.
  Environment environment{};
  std::filesystem::path tree{};  ///< With --base: the top of the checkout whose code is to be timed.
  /// With --base: sees each trial run, and throws Error if it loaded the wrong code. `whole` is false for another
  /// command in this one's place.
  /// It returns what to do about ignored data that the run looked for, if there is any.
  std::function<std::string(const CommandResult& result, bool whole)> check_trial{};
};

/// The words of a shell command's last simple command, without their quotes, and the folder that a `cd` before it leads
/// to. There are none if arguments that are added to the command would not reach it, or its output goes elsewhere.
struct LastCommand {
  explicit LastCommand(const ShellCommand& command);

  std::vector<std::string> words;
  std::filesystem::path folder;
  Environment environment;

  struct Word {
    std::string text;
    size_t start;  ///< In the command's trimmed text.
    bool first;    ///< Of its simple command.
    std::filesystem::path folder;
  };
  std::vector<Word> all_words;  ///< Of every simple command, wherever its output goes.
};

class Program {
 public:
  /// `side` is "baseline" or "candidate". The deadline may move. With `memory`, runs report their peak memory.
  Program(std::string side, ShellCommand command, const WorkerOptions& workers, double& deadline, bool memory);

  /// Runs the command with these arguments added. Throws Stopped at the deadline, and Error if the command cannot be
  /// run or leaves processes running.
  CommandResult run(const std::vector<std::string>& arguments = {}, const Environment& environment = {});

  /// The same for another command, in this one's place.
  CommandResult run_instead(const std::string& text, const std::vector<std::string>& arguments = {},
                            const Environment& environment = {});

  /// A path in a folder of this program's own, at which nothing exists.
  std::filesystem::path scratch(const std::string& name);

  const std::string side;
  ShellCommand command;
  int cpu = -1;                        ///< Unless negative, later runs are bound to this CPU.
  double patience_seconds = INFINITY;  ///< A later run that takes longer counts as hung.
  double longest_seconds = 0;          ///< Of the runs so far.
  bool keeps_output = false;
  /// The suite is behind make or a script, and may not get added arguments.
  bool hides_suite = false;
  /// Later runs are trials, whose times do not count. They throw Error if they load code that is not this side's.
  bool on_trial = false;
  std::string lack{};                   ///< The first advice that ShellCommand::check_trial gave.
  bool builds = false;                  ///< Later runs may compile, so the deadline moves by the time that they take.
  bool stalled = false;                 ///< As CommandOptions::stalled.
  std::vector<std::string> launcher{};  ///< Goes before the shell in later runs, as a profiler does.

 private:
  WorkerPool workers_;
  double& deadline_;
  bool memory_;
  std::optional<ScratchFolder> scratch_;
};

}  // namespace tftune
