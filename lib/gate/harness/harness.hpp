// How the gate drives a benchmark framework: it lists a program's benchmarks, and has it run some of them briefly.
// A new framework is one file and one row of harness_kinds().
#pragma once

#include <span>

#include "gate/harness/program.hpp"

namespace tftune {

/// What a benchmark took of the machine, which tells whether its CPU time says all that its wall time would.
struct Usage {
  double wall_ns = 0;  ///< Of the same calls as `cpu_ns`.
  double cpu_ns = 0;
  bool parallel = false;      ///< It took more CPU time than wall time.
  int64_t waits = 0;          ///< How often it gave up its CPU by itself, beyond what starting takes.
  int64_t written_bytes = 0;  ///< To files and sockets.
  bool of_process = false;    ///< The last three cover all the benchmarks of the run.
};

/// One benchmark in one run.
struct Reading {
  enum class State { timed, skipped, failed, unreadable };

  State state = State::timed;
  std::string note{};            ///< Why it has no time.
  double ns = 0;                 ///< For one iteration, by the clock that the run's terms ask for.
  std::optional<Usage> usage{};  ///< Nothing if the benchmark cannot be timed by its CPU time.
  int64_t peak_bytes = 0;        ///< Of the whole process.
};

using Readings = std::map<std::string, Reading>;

/// Thrown by Harness::list.
struct ListingFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Harness {
 public:
  explicit Harness(Program& program) : program_(program) {}
  virtual ~Harness() = default;

  /// Every benchmark that the command would run by itself, with a name as often as it occurs. It comes first, and once.
  virtual std::vector<std::string> list() = 0;

  /// Runs these benchmarks in as few processes as it can, and times each for about `seconds`, or with 0 as briefly as
  /// it can. A benchmark that the run did not reach has no reading. If the run then failed, `failure` says how.
  virtual Readings run(std::span<const std::string> names, double seconds, std::string& failure) = 0;

  /// What a run takes if it times nothing. list() sets it. Infinite if every run has all the benchmarks.
  double start_seconds = 0;

  /// list() sets it if the command asks for no benchmark, but runs tests, whose time as a whole means something.
  bool runs_tests = false;

  /// The candidate's harness gets the baseline's, which has listed, so that it can keep that one's names.
  const Harness* baseline = nullptr;

 protected:
  Program& program_;
};

template <class Framework>
std::unique_ptr<Harness> make_harness(Program& program) {
  return std::make_unique<Framework>(program);
}

struct HarnessKind {
  std::string_view name;         ///< As for --harness.
  std::string_view title;        ///< For people.
  std::string_view output_mark;  ///< A text that the framework prints when it times a benchmark, and not as it lists.
  double sample_seconds;  ///< How long one benchmark is timed in a run. In a large suite it gets a third of that.
  std::unique_ptr<Harness> (*make)(Program& program);
  // A command runs the framework if any of these three shows in it.
  std::vector<std::string_view> programs{};
  std::string_view tool{}, subcommand{};             ///< The tool builds and starts the suite's executables.
  std::vector<std::string_view> executable_marks{};  ///< Each executable of a suite holds one of these texts.
  /// Variables with which the framework, wherever a command starts it, times nothing and makes this file.
  Environment (*probe)(const std::filesystem::path& file) = nullptr;
  /// The framework prints a name that has this start without what precedes the separator, such as its package.
  std::string_view name_start{}, name_separator{};
};

/// Thrown by the list() of process_harness if the program starts this framework.
struct HiddenSuite : std::exception {
  explicit HiddenSuite(const HarnessKind* found) : kind(found) {}
  const HarnessKind* kind;
};

extern const HarnessKind gbench_harness, pytest_harness, criterion_harness, go_harness, catch2_harness, process_harness;

std::span<const HarnessKind* const> harness_kinds();

/// process_harness if the command shows no framework.
const HarnessKind& kind_shown_by(const LastCommand& command);

/// The name of the one benchmark of a program that reports no times.
inline const std::string whole_process = "whole process";

/// Throws an Error that says what to write in place of a command that keeps the gate from driving its suite.
[[noreturn]] void refuse_hidden_suite(const HarnessKind& kind, const std::string& obstacle);

/// The titles of the frameworks that timed something in this run, going by its kept output.
std::vector<std::string_view> suites_that_ran(const CommandResult& result);

/// Throws if there are any. They ran while a harness listed its own suite.
void refuse_suites_beside(const Program& program, const std::vector<std::string_view>& titles);

/// Whether the file is an executable that holds one of these texts.
bool is_executable_with(const std::filesystem::path& file, const std::vector<std::string_view>& marks);

/// Whether this program only starts the one that follows it. Any other would get a suite as a file to read.
bool is_launcher(const std::string& word);

/// The text with a backslash before each character that is special in a regular expression.
std::string regex_literal(std::string_view text);

/// How often a shell and the one program that it starts give up their CPU, if that program never waits.
int64_t shell_waits(Program& program);

/// The usage of a whole run. `usual_waits` is what the program takes when it times nothing.
Usage usage_of(const CommandResult& result, int64_t usual_waits);

}  // namespace tftune
