#include "tune/gate/perf.hpp"

#include <sys/utsname.h>

#include <cmath>
#include <fstream>
#include <set>
#include <sstream>

#include "base/fail.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {
namespace {

/// Only the last run's output is kept, since a harness expects that of one run.
constexpr const char* repeating_script =
    R"(n=$1; shift; while [ $((n -= 1)) -gt 0 ]; do "$@" >/dev/null || exit; done; exec "$@")";

/// From "ADDRESS SYMBOL+0xOFFSET (FILE)" or "ADDRESS [unknown] (FILE)".
CodePlace code_place_of(std::string_view line) {
  line = trim(line);
  line.remove_prefix(line.find(' ') + 1);
  const size_t offset = std::min(line.find("+0x"), line.size());
  const size_t file = line.find(" (", offset < line.size() ? offset : 0);
  if (file == std::string_view::npos) return {};
  CodePlace place{std::string(line.substr(file + 2, line.size() - file - 3)), "", ""};
  if (offset < file)
    std::tie(place.symbol, place.offset) = std::pair(line.substr(0, offset), line.substr(offset, file - offset));
  return place;
}

/// Follows which threads have a CPU, and which want one.
class ThreadStates {
 public:
  explicit ThreadStates(PerfRecording& recording) : recording_(recording) {}

  void add(int thread, double time, std::string_view event) {
    const double passed = last_time_ > 0 ? std::max(time - last_time_, 0.0) : 0;
    last_time_ = std::max(time, last_time_);
    recording_.running_seconds += passed * static_cast<double>(running_.size());
    recording_.ready_seconds += passed * static_cast<double>(ready_.size());
    (ready_.empty() ? recording_.waiting_seconds : recording_.awake_seconds) += passed;
    if (event.starts_with("PERF_RECORD_SWITCH OUT") || event.starts_with("PERF_RECORD_EXIT")) {
      running_.erase(thread);
      if (!event.ends_with("preempt")) ready_.erase(thread);
    } else if (time > 0) {
      running_.insert(thread);
      ready_.insert(thread);
    }
  }

 private:
  PerfRecording& recording_;
  std::set<int> running_, ready_;
  double last_time_ = 0;
};

}  // namespace

Perf::Perf(double deadline, const std::atomic<bool>* interrupted) : deadline_(deadline), interrupted_(interrupted) {
  if (find_program("perf", {}).empty()) reject("install perf (the package linux-perf or linux-tools-generic)");
  CommandResult trial;
  // Some kernels give call stacks only to root.
  for (const bool callers : {true, false}) {
    gives_callers_ = callers;
    std::vector<std::string> command = launcher(1, 1);
    command.emplace_back("true");
    trial = run(command, 20);
    if (trial.failure.empty()) return;
  }
  const auto says = [&](std::string_view text) { return trial.errors.find(text) != std::string::npos; };
  if (utsname system{}; says("perf not found for kernel") && uname(&system) == 0)
    reject("install perf for the running kernel (the package linux-tools-{})", system.release);
  if (says("perf_event_paranoid") || says("permission") || says("not permitted"))
    reject("allow perf: sysctl kernel.perf_event_paranoid=2, and in a container --cap-add PERFMON");
  reject("make `perf record -e cpu-clock:u true` work ({})", trial.failure);
}

std::vector<std::string> Perf::launcher(double period_seconds, int repeats) {
  period_seconds_ = period_seconds;
  std::filesystem::remove(file("samples"));
  // The user's settings stay out, and nothing goes to ~/.debug. Python 3.12 and later can name their functions.
  std::vector<std::string> words{"env",
                                 "PERF_CONFIG=/dev/null",
                                 "perf",
                                 "record",
                                 "--no-buildid",
                                 "--no-buildid-cache",
                                 "--no-bpf-event",
                                 "--switch-events",
                                 "--event=cpu-clock:u",
                                 fmt::format("--count={:.0f}", 1e9 * period_seconds),
                                 "--output=" + file("samples")};
  if (gives_callers_) {
    // Few programs have frame pointers. Only the innermost frames matter, and so the top of the stack is enough.
    words.emplace_back("--call-graph=dwarf,4096");
    words.insert(words.begin() + 1, "PYTHONPERFSUPPORT=1");
  }
  words.insert(words.end(), {"--", "/bin/sh", "-c", repeating_script, "sh", std::to_string(repeats)});
  return words;
}

PerfRecording Perf::read() {
  const auto lines = filter({"perf", "--buildid-dir", file("cache"), "script", "--input=" + file("samples"),
                             "--fields=tid,time,ip,sym,symoff,dso", "--ns", "--no-demangle", "--no-inline",
                             "--max-stack=24", "--show-switch-events", "--show-task-events"},
                            {}, INFINITY);
  if (!lines) reject("make `perf script` work");
  PerfRecording recording{.period_seconds = period_seconds_};
  ThreadStates states(recording);
  CallStack stack;
  const auto end_sample = [&] {
    if (!stack.empty()) ++recording.samples[std::exchange(stack, {})];
  };
  // An event is "THREAD TIME: WHAT". A sample's frames follow on that line, or each on its own after a tab.
  for (const std::string& line : *lines) {
    if (line.starts_with('\t')) {
      stack.push_back(code_place_of(line));
      continue;
    }
    end_sample();
    int thread = 0;
    double time = 0;
    if (!(std::istringstream(line) >> thread >> time)) continue;
    const std::string_view event = trim(std::string_view(line).substr(line.find(':') + 1));
    states.add(thread, time, event);
    if (!event.empty() && !event.starts_with("PERF_RECORD_")) stack.push_back(code_place_of(event));
    // Python lists its functions for perf in a file with the process's number, and leaves it there.
    if (std::error_code none; event.starts_with("PERF_RECORD_EXIT"))
      std::filesystem::remove(fmt::format("/tmp/perf-{}.map", thread), none);
  }
  end_sample();
  return recording;
}

std::optional<std::vector<std::string>> Perf::filter(const std::vector<std::string>& command,
                                                     const std::vector<std::string>& input, double patience_seconds) {
  std::ofstream(file("input")) << fmt::format("{}\n", fmt::join(input, "\n"));
  std::vector<std::string> words{"/bin/sh", "-c", R"(exec "$@" <"$0/input" >"$0/output")", scratch_.path()};
  words.insert(words.end(), command.begin(), command.end());
  if (!run(words, patience_seconds).failure.empty()) return std::nullopt;
  std::vector<std::string> lines;
  std::ifstream output(file("output"));
  for (std::string line; std::getline(output, line);) lines.push_back(line);
  return lines;
}

CommandResult Perf::run(const std::vector<std::string>& command, double patience_seconds) const {
  const double left = deadline_ - steady_seconds();
  CommandResult result =
      run_command(command, {.timeout_seconds = std::min(left, patience_seconds),
                            .interrupted = interrupted_,
                            .keep_output = true,
                            .environment = {{"DEBUGINFOD_URLS", ""}, {"PERF_CONFIG", "/dev/null"}, {"LC_ALL", "C"}}});
  if (result.timed_out && left <= patience_seconds) throw Stopped(false);
  return result;
}

}  // namespace tftune
