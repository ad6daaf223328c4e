#include "tune/measure/command.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/fail.hpp"
#include "machine/affinity.hpp"
#include "tune/measure/file_watch.hpp"
#include "tune/measure/process.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {
namespace {

constexpr std::string_view time_line_start = "tftune-time-ns:";

/// The rest of a longer line is dropped, so that a program may print any amount.
constexpr size_t longest_output_line = 1000;
constexpr size_t most_time_lines = 1000000;
constexpr size_t most_kept_bytes = size_t{1} << 20;

struct Pipe {
  Pipe() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) fail(ErrorKind::system, "cannot make a pipe: {}", std::strerror(errno));
    reading = Descriptor(ends[0]);
    writing = Descriptor(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
  }
  Descriptor reading, writing;
};

/// Picks the times out of one of a program's outputs, and keeps its last text for error messages.
class OutputScanner {
 public:
  /// `kept`, unless null, gets the text too.
  OutputScanner(CommandResult& result, std::string* kept) : result_(result), kept_(kept) {}

  /// False if there was nothing to read.
  bool read_from(const Descriptor& pipe) {
    char block[65536];
    const ssize_t count = read(pipe.get(), block, sizeof block);
    const std::string_view text(block, std::max<ssize_t>(count, 0));
    result_.written_bytes -= std::ssize(text);
    if (kept_ != nullptr && kept_->size() < most_kept_bytes) *kept_ += text;
    for (const char letter : text) {
      if (letter == '\n') end_line();
      if (letter != '\n' && line_.size() < longest_output_line) line_ += letter;
    }
    return count > 0;
  }

  void end_line() {
    const std::string_view line = trim(line_);
    if (line.starts_with(time_line_start)) {
      add_time(trim(line.substr(time_line_start.size())));
    } else if (!line.empty()) {
      if (last_lines_.size() == 3) last_lines_.erase(last_lines_.begin());
      last_lines_.emplace_back(line);
    }
    line_.clear();
  }

  std::string last_words() const { return fmt::format("{}", fmt::join(last_lines_, " | ")); }

 private:
  void add_time(std::string_view text) {
    const size_t number = text.find_last_of(" \t") + 1;
    double ns = 0;
    const char* const end = std::from_chars(text.data() + number, text.data() + text.size(), ns).ptr;
    const std::string name(trim(text.substr(0, number)));
    if (line_.size() == longest_output_line) {
      result_.failure = fmt::format("it printed a time in a line of {} bytes or more", longest_output_line);
    } else if (++times_ > most_time_lines) {
      result_.failure = fmt::format("it printed more than {} times", most_time_lines);
    } else if (end != text.data() + text.size() || !(ns > 0) || std::isinf(ns)) {
      result_.bad_times[name] = fmt::format("it printed '{}', which does not end in a positive number", trim(line_));
      result_.printed_ns.erase(name);
    } else if (!result_.bad_times.contains(name)) {
      result_.printed_ns[name].push_back(ns);
    }
  }

  CommandResult& result_;
  std::string* kept_;
  std::string line_;
  std::vector<std::string> last_lines_;
  size_t times_ = 0;
};

pid_t spawn_command(const std::vector<std::string>& command, const CommandOptions& options,
                    const std::array<Pipe, 2>& outputs) {
  Spawner spawner;
  const char* const input = options.input_file.empty() ? "/dev/null" : options.input_file.c_str();
  posix_spawn_file_actions_addopen(&spawner.actions, STDIN_FILENO, input, O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&spawner.actions, outputs[0].writing.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&spawner.actions, outputs[1].writing.get(), STDERR_FILENO);
  if (const char* const file = options.output_file.c_str(); !options.output_file.empty())
    posix_spawn_file_actions_addopen(&spawner.actions, STDOUT_FILENO, file, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (!options.folder.empty()) posix_spawn_file_actions_addchdir_np(&spawner.actions, options.folder.c_str());
  std::optional<BoundThread> bound;
  if (options.cpu >= 0) bound.emplace([&](int cpu) { return cpu == options.cpu; });
  if (!options.exact_memory) return spawner.start(command, options.environment);
  // Linux counts the memory of the process that starts a program towards that program's peak. A forked copy of this
  // process has few of its pages. It ends at once, and this process adopts the program.
  const Pipe answer;
  pid_t pid = fork();
  if (pid == 0) {
    try {
      pid = spawner.start(command, options.environment);
    } catch (const Error&) {
      _exit(1);
    }
    _exit(write(answer.writing.get(), &pid, sizeof pid) > 0 ? 0 : 1);
  }
  while (pid > 0 && waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (read(answer.reading.get(), &pid, sizeof pid) <= 0) fail(ErrorKind::system, "cannot start {}", command[0]);
  return pid;
}

/// Lets a process group run for a moment, and then holds it for `factor` times as long as that really took.
void stall(pid_t group, double factor) {
  const double start = steady_seconds();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  kill(-group, SIGSTOP);
  std::this_thread::sleep_for(std::chrono::duration<double>(factor * (steady_seconds() - start)));
  kill(-group, SIGCONT);
}

/// By this process and the children that it has reaped; 0 if the kernel does not count.
int64_t bytes_written() {
  std::string name;
  int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> name >> bytes >> name >> bytes;
  return bytes;
}

}  // namespace

std::string variable_in(const Environment& environment, const std::string& name) {
  if (environment.contains(name)) return environment.at(name);
  const char* const inherited = std::getenv(name.c_str());
  return inherited != nullptr ? inherited : "";
}

void search_first(Environment& environment, const std::string& name, const std::string& value, char separator) {
  const std::string rest = variable_in(environment, name);
  environment[name] = rest.empty() ? value : value + separator + rest;
}

std::vector<std::string> null_ended(const std::string& text) {
  std::vector<std::string> records;
  std::istringstream input(text);
  for (std::string record; std::getline(input, record, '\0');) records.push_back(record);
  return records;
}

std::filesystem::path find_program(const std::string& word, const std::filesystem::path& folder,
                                   const Environment& environment) {
  const bool bare = word.find('/') == std::string::npos;
  for (const std::string& place : split(bare ? variable_in(environment, "PATH") : ".", ':')) {
    std::filesystem::path file = folder / place / word;
    std::error_code missing;
    if (std::filesystem::is_regular_file(file, missing) && (!bare || access(file.c_str(), X_OK) == 0)) return file;
  }
  return {};
}

CommandResult run_command(const std::vector<std::string>& arguments, const CommandOptions& options) {
  CommandResult result;
  std::array<OutputScanner, 2> scanners{OutputScanner(result, options.keep_output ? &result.output : nullptr),
                                        OutputScanner(result, options.keep_output ? &result.errors : nullptr)};
  const std::array<Pipe, 2> outputs;
  Pipe ended;
  const ProgramWatch watch;
  const double start = steady_seconds();
  FileWatch files;
  const auto spawn = [&] { return spawn_command(arguments, options, outputs); };
  const pid_t pid = options.watch_files ? files.start(spawn) : spawn();
  // The program is left unreaped, so that its process group's number stays its own until the group is killed.
  std::jthread waiter([&] {
    siginfo_t info{};
    while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
    }
    result.wall_ns = (steady_seconds() - start) * 1e9;
    ended.writing = Descriptor();
  });

  const auto interrupted = [&] { return options.interrupted != nullptr && *options.interrupted; };
  std::array<pollfd, 3> waits{pollfd{outputs[0].reading.get(), POLLIN, 0}, pollfd{outputs[1].reading.get(), POLLIN, 0},
                              pollfd{ended.reading.get(), POLLIN, 0}};
  while (waits[2].revents == 0 && !interrupted()) {
    const double left = start + options.timeout_seconds - steady_seconds();
    if ((result.timed_out = left <= 0)) break;
    const bool stalled = options.stall_factor > 0;
    if (stalled) stall(pid, options.stall_factor);
    poll(waits.data(), waits.size(), stalled ? 0 : static_cast<int>(std::min(left, 0.2) * 1000) + 1);
    for (const size_t output : {0, 1}) scanners[output].read_from(outputs[output].reading);
  }
  if (waits[2].revents == 0) {
    kill(-pid, SIGKILL);
    kill(pid, SIGKILL);  // It may have left its group.
  }
  waiter.join();
  const double waited = waited_seconds(pid);
  int status = 0;
  rusage usage{};
  result.written_bytes -= bytes_written();
  wait4(pid, &status, 0, &usage);
  result.written_bytes += bytes_written();
  for (const timeval& time : {usage.ru_utime, usage.ru_stime}) result.cpu_ns += 1e9 * time.tv_sec + 1e3 * time.tv_usec;
  result.peak_bytes = usage.ru_maxrss * kibi;
  result.waits = usage.ru_nvcsw;
  files.finish(result);
  watch.finish(waited);
  if (interrupted()) throw Stopped(true);
  for (const size_t output : {0, 1}) {
    // A pipe holds a mebibyte at most; more would come from a process that outlived the program.
    for (int block = 0; block < 16 && scanners[output].read_from(outputs[output].reading);) ++block;
    scanners[output].end_line();
  }

  if (!result.timed_out && WIFEXITED(status)) result.exit_code = WEXITSTATUS(status);
  if (result.exit_code == 0) return result;
  result.failure = result.timed_out   ? fmt::format("still running after {:.3g} s", options.timeout_seconds)
                   : result.exit_code ? fmt::format("exit code {}", *result.exit_code)
                                      : strsignal(WTERMSIG(status));
  const std::string words = scanners[scanners[1].last_words().empty() ? 0 : 1].last_words();
  if (!words.empty()) result.failure += ": " + words;
  return result;
}

}  // namespace tftune
