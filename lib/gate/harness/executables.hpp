// Suites whose executables the gate starts by itself. The user's command runs once, with a recorder in the place of
// each executable. That spares every later run the start of go, cargo or make, and lets a harness replace the user's
// flags.
#pragma once

#include <set>

#include "gate/harness/harness.hpp"

namespace tftune {

/// How the command would have started one executable.
struct Invocation {
  /// Empty if a script hides the executable. The script then stands for it, and must pass its arguments on.
  std::filesystem::path file{};
  std::vector<std::string> arguments{};
  Environment environment{};  ///< What the command added or changed.
  /// Shell text that goes before it: the command's earlier steps, and a launcher such as "taskset -c 1 ".
  std::string before{};
  std::string script{};  ///< Shell text that starts it in its folder and environment, if arguments follow.
  /// When its file was written, unless the steps before it may write it again.
  std::optional<std::filesystem::file_time_type> built{};
};

/// One executable of a suite. It has only the wall clock, and may read more benchmarks than it was asked for. Its names
/// need only differ from each other.
class SuiteExecutable : public Harness {
 public:
  SuiteExecutable(Program& program, Invocation invocation)
      : Harness(program), label(invocation.file.filename()), invocation_(std::move(invocation)) {}

  std::string label;       ///< Tells its benchmarks from another executable's of the same name.
  int64_t peak_bytes = 0;  ///< The most of any run since it was reset.

 protected:
  /// Runs it with only these arguments. The result has its whole output, and the start of its errors.
  CommandResult start(const std::vector<std::string>& arguments, const Environment& environment = {});

  /// The user's arguments without these flags, which are named without their dashes.
  std::vector<std::string> arguments_without(const std::set<std::string>& with_value,
                                             const std::set<std::string>& switches) const;

  Invocation invocation_;
};

struct ExecutableFramework {
  const HarnessKind* kind;
  std::unique_ptr<SuiteExecutable> (*open)(Program& program, Invocation invocation);
  // The rest is for a kind that has a tool.
  /// Shell text that makes the tool start its executables through $TFTUNE_RUNNER. It may keep files in $tftune_records.
  std::string hook{};
  std::string_view timing_flag{};  ///< The tool passes it to benchmarks, and not to whatever else it runs.
  bool deletes_executables = false;
};

template <class Executable>
std::unique_ptr<SuiteExecutable> open_executable(Program& program, Invocation invocation) {
  return std::make_unique<Executable>(program, std::move(invocation));
}

std::unique_ptr<Harness> executables_harness(Program& program, const ExecutableFramework& framework);

}  // namespace tftune
