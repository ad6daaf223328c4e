#include "gate/attribution/perf.hpp"

#include <linux/perf_event.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <regex>
#include <set>
#include <span>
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

/// perf keeps a process's mappings across an exec. If the shell's C library lay below the program's, libunwind then
/// finds no caller of memcpy or malloc. So each exec in the file is rewritten as the birth of a process with no
/// mappings.
void forget_mappings_at_exec(const std::string& samples) {
  constexpr int data_section_at = 40;
  std::fstream file(samples, std::ios::in | std::ios::out | std::ios::binary);
  const auto read_at = [&](int64_t at, auto& value) {
    return file.seekg(at).read(reinterpret_cast<char*>(&value), sizeof value).good();
  };
  std::array<int64_t, 2> data{};  // Its offset and size.
  read_at(data_section_at, data);
  struct {
    perf_event_header header;
    uint32_t process, parent_process, thread, parent_thread;
  } record{};
  for (int64_t at = data[0]; at < data[0] + data[1] && read_at(at, record.header) && record.header.size > 0;
       at += record.header.size) {
    if (record.header.type != PERF_RECORD_COMM || (record.header.misc & PERF_RECORD_MISC_COMM_EXEC) == 0) continue;
    read_at(at, record);
    record = {{PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, record.header.size}, record.process, 0, record.process, 0};
    file.seekp(at).write(reinterpret_cast<const char*>(&record), sizeof record);
  }
}

/// Go has frame pointers, and tables that only some builds of perf can read.
bool lacks_go_callers(const PerfRecording& recording) {
  double balance = 0;
  for (const auto& [stack, count] : recording.samples) {
    if (stack.front().symbol.starts_with("runtime.")) balance += stack.size() == 1 ? count : -count;
  }
  return balance > 0;
}

/// Go's memmove and its like make no frame, so frame pointers lead past the function that called them. Other samples
/// show which function is called from that next frame.
void restore_go_callers(PerfRecording& recording) {
  static const std::regex routines(R"(runtime\.(memmove|memclrNoHeap|memequal|memhash|duff).*|\w+body)");
  const auto is_frameless = [](const CodePlace& place) { return std::regex_match(place.symbol, routines); };
  std::map<std::pair<CodePlace, std::string>, double> weights;
  std::map<CodePlace, std::pair<double, CodePlace>> callees;
  for (const auto& [stack, count] : recording.samples) {
    for (size_t depth = is_frameless(stack.front()) ? 1 : 0; depth + 1 < stack.size(); ++depth) {
      // A signal's handler is called from nowhere. Any innermost function may lack a frame too, and so counts less.
      if (stack[depth].symbol.starts_with("runtime.sig") || stack[depth].symbol.starts_with("runtime.async")) continue;
      const double weight = weights[{stack[depth + 1], stack[depth].symbol}] += depth == 0 ? count : 10 * count;
      auto& likeliest = callees[stack[depth + 1]];
      likeliest = std::max(likeliest, {weight, stack[depth]});
    }
  }
  for (const auto& [stack, count] : std::exchange(recording.samples, {})) {
    CallStack whole = stack;
    if (stack.size() > 1 && is_frameless(stack.front()) && callees.contains(stack[1]))
      whole.insert(whole.begin() + 1, callees.at(stack[1]).second);
    // A return address lies after its call, and so perhaps in another inlined function.
    for (CodePlace& place : std::span(whole).subspan(1)) {
      const uint64_t offset = std::strtoull(place.offset.c_str(), nullptr, 16);
      if (offset > 0) place.offset = fmt::format("+{:#x}", offset - 1);
    }
    recording.samples[whole] += count;
  }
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

Perf::Perf(double deadline, const WorkerOptions& workers) : deadline_(deadline), tools_(workers) {
  if (find_program("perf", {}).empty()) reject("install perf (the package linux-perf or linux-tools-generic)");
  CommandResult trial;
  // Some kernels give call stacks only to root.
  for (const Unwinding unwinding : {Unwinding::tables, Unwinding::none}) {
    unwinding_ = unwinding;
    std::vector<std::string> command = launcher(1, 1);
    std::erase(command, "--quiet");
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
                                 "--quiet",
                                 "--no-buildid",
                                 "--no-buildid-cache",
                                 "--no-bpf-event",
                                 "--switch-events",
                                 "--event=cpu-clock:u",
                                 fmt::format("--count={:.0f}", 1e9 * period_seconds),
                                 "--output=" + file("samples")};
  if (unwinding_ == Unwinding::frame_pointers) words.emplace_back("--call-graph=fp");
  if (unwinding_ == Unwinding::tables) {
    // Few programs have frame pointers. Only the innermost frames matter, and so the top of the stack is enough.
    words.emplace_back("--call-graph=dwarf,4096");
    words.insert(words.begin() + 1, "PYTHONPERFSUPPORT=1");
  }
  words.insert(words.end(), {"--", "/bin/sh", "-c", repeating_script, "sh", std::to_string(repeats)});
  return words;
}

std::optional<PerfRecording> Perf::read() {
  if (unwinding_ == Unwinding::tables) forget_mappings_at_exec(file("samples"));
  const auto lines = filter({"perf", "--buildid-dir", file("cache"), "script", "--input=" + file("samples"),
                             "--fields=tid,time,ip,sym,symoff,dso", "--ns", "--no-demangle", "--no-inline",
                             "--max-stack=24", "--show-switch-events", "--show-task-events", "--show-lost-events"},
                            {}, INFINITY);
  if (!lines) reject("make `perf script` work");
  PerfRecording recording{.period_seconds = period_seconds_};
  ThreadStates states(recording);
  CallStack stack;
  double kept = 0;
  double lost = 0;
  const auto end_sample = [&] {
    if (stack.empty()) return;
    ++recording.samples[std::exchange(stack, {})];
    ++kept;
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
    if (event.starts_with("PERF_RECORD_LOST lost ")) lost += std::strtod(&line[line.rfind(' ')], nullptr);
    if (!event.empty() && !event.starts_with("PERF_RECORD_")) stack.push_back(code_place_of(event));
    // Python lists its functions for perf in a file with the process's number, and leaves it there.
    if (std::error_code none; event.starts_with("PERF_RECORD_EXIT"))
      std::filesystem::remove(fmt::format("/tmp/perf-{}.map", thread), none);
  }
  end_sample();
  // A busy machine may keep perf from emptying its buffer in time.
  if (kept > 0) recording.period_seconds *= 1 + lost / kept;
  if (unwinding_ == Unwinding::tables && lacks_go_callers(recording)) {
    unwinding_ = Unwinding::frame_pointers;
    return std::nullopt;
  }
  if (unwinding_ == Unwinding::frame_pointers) restore_go_callers(recording);
  return recording;
}

std::optional<std::vector<std::string>> Perf::filter(const std::vector<std::string>& command,
                                                     const std::vector<std::string>& input, double patience_seconds) {
  CommandResult result = run(command, patience_seconds, fmt::format("{}\n", fmt::join(input, "\n")));
  if (!result.failure.empty()) return std::nullopt;
  std::vector<std::string> lines;
  std::istringstream output(std::move(result.output));
  for (std::string line; std::getline(output, line);) lines.push_back(line);
  return lines;
}

CommandResult Perf::run(const std::vector<std::string>& command, double patience_seconds, std::string_view input) {
  const double left = deadline_ - steady_seconds();
  const Environment plain{{"DEBUGINFOD_URLS", ""}, {"PERF_CONFIG", "/dev/null"}, {"LC_ALL", "C"}};
  CommandResult result = tools_.run(command, {}, plain, input, std::min(left, patience_seconds));
  if (result.timed_out && left <= patience_seconds) throw Stopped(false);
  return result;
}

}  // namespace tftune
