// Runs a user's program to its end and times it, for specs and for the gate between two commands.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace tftune {

/// Variables that a program gets besides this process's, or in their place.
using Environment = std::map<std::string, std::string>;

struct CommandOptions {
  std::filesystem::path folder{};  ///< The working directory; empty for the caller's.
  double timeout_seconds = 600;
  const std::atomic<bool>* interrupted = nullptr;  ///< Once set, the program is killed and Stopped is thrown.
  bool keep_output = false;
  Environment environment{};
  int cpu = -1;  ///< Unless negative, the program is bound to this CPU.
  /// A program's peak memory otherwise counts as at least this process's. This process must be a subreaper.
  bool exact_memory = false;
  double stall_factor = 0;             ///< The program is kept stopped for this many times as long as it may run.
  bool watch_files = false;            ///< As FileWatch, which slows the program.
  std::filesystem::path input_file{};  ///< Its standard input, which is otherwise empty.
  /// Gets its standard output, whole and byte for byte, which is then not searched for times.
  std::filesystem::path output_file{};
};

struct CommandResult {
  std::optional<int> exit_code{};  ///< Nothing after a signal or the timeout.
  bool timed_out = false;
  std::string failure{};  ///< Empty after exit code 0; else how it ended, with the last of what it printed.
  double wall_ns = 0;
  /// From the lines "tftune-time-ns: [NAME] NUMBER" of its output, by name, which is empty where a line has none.
  std::map<std::string, std::vector<double>> printed_ns{};
  /// For each name on such a line that has no positive number: what is wrong. The name is then not in printed_ns.
  std::map<std::string, std::string> bad_times{};
  bool left_processes = false;     ///< Set by run_contained: some of its processes ran on after it had ended.
  std::string output{}, errors{};  ///< With keep_output: the first mebibyte or so of each stream.
  // These cover the program and the processes that it waited for.
  double cpu_ns = 0;
  int64_t peak_bytes = 0;     ///< The resident memory of the largest.
  int64_t waits = 0;          ///< How often they gave up a CPU by themselves.
  int64_t written_bytes = 0;  ///< To anything but the two outputs.
  /// With watch_files: each file that was read or run, and whether it was run. Empty if the kernel cannot tell.
  std::map<std::string, bool> files{};
  std::set<std::string> absent{};   ///< With watch_files: the paths that it looked for and did not find.
  std::set<std::string> written{};  ///< With watch_files: the files that it set out to make or change.
};

/// The value that a program gets with this environment; empty if it gets none.
std::string variable_in(const Environment& environment, const std::string& name);

/// Puts a value first in a variable that is a list, such as a search path.
void search_first(Environment& environment, const std::string& name, const std::string& value, char separator = ':');

/// The records of a text in which a null ends each, as from `git -z` or /proc/self/environ.
std::vector<std::string> null_ended(const std::string& text);

/// The file that would run for a command's first word in that folder; empty if there is none.
std::filesystem::path find_program(const std::string& word, const std::filesystem::path& folder,
                                   const Environment& environment = {});

/// No shell is involved; a bare program name is looked up in PATH. Both outputs are read and not shown.
/// A timeout or an interrupt kills the program's process group.
/// Throws Error if the program cannot be started.
CommandResult run_command(const std::vector<std::string>& arguments, const CommandOptions& options);

}  // namespace tftune
