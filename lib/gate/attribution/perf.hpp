// Samples a program with Linux perf. Its cpu-clock event needs no hardware counters, and in user space no privilege.
#pragma once

#include "gate/tool_runner.hpp"

namespace tftune {

struct CodePlace {
  std::string file;    ///< The program or library.
  std::string symbol;  ///< As the linker has it; empty if the file has none for this place.
  std::string offset;  ///< From the symbol, as "+0x1f".

  auto operator<=>(const CodePlace&) const = default;  // NOLINT(modernize-use-nullptr): misreads the implied "< 0"
};

/// The innermost frame comes first. It is the only one if the kernel gives no call stacks.
using CallStack = std::vector<CodePlace>;

/// Of a program and all that it started.
struct PerfRecording {
  std::map<CallStack, double> samples{};
  double period_seconds = 0;   ///< What a sample stands for.
  double running_seconds = 0;  ///< On a CPU, summed over threads. The part that has no samples is the kernel's.
  double ready_seconds = 0;    ///< The same, with the time for which threads wanted a CPU.
  double awake_seconds = 0;    ///< While any thread had or wanted a CPU.
  double waiting_seconds = 0;  ///< While none did.
};

class Perf {
 public:
  /// Throws Error, which says what to do, if perf does not work here. All members throw Stopped at the deadline.
  Perf(double deadline, const WorkerOptions& workers);

  bool gives_callers() const { return unwinding_ != Unwinding::none; }

  /// The words that go before a command to run it `repeats` times, and sample it.
  std::vector<std::string> launcher(double period_seconds, int repeats);

  /// Of the latest launcher's run. Nothing if it shows that the program needs another launcher, which later ones are.
  std::optional<PerfRecording> read();

  /// The lines that a tool prints for these lines of input. Nothing if it is missing, fails or takes too long.
  std::optional<std::vector<std::string>> filter(const std::vector<std::string>& command,
                                                 const std::vector<std::string>& input, double patience_seconds);

 private:
  enum class Unwinding { tables, frame_pointers, none };

  CommandResult run(const std::vector<std::string>& command, double patience_seconds, std::string_view input = {});
  std::string file(const char* name) const { return scratch_.path() / name; }

  ScratchFolder scratch_;
  double deadline_;
  ToolRunner tools_;
  Unwinding unwinding_ = Unwinding::tables;
  double period_seconds_ = 0;
};

}  // namespace tftune
