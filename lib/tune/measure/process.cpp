#include "tune/measure/process.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/fail.hpp"
#include "tune/measure/shared_operands.hpp"

namespace tftune {

std::optional<std::string> LineReader::take() {
  const size_t end = pending_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = pending_.substr(0, end);
  pending_.erase(0, end + 1);
  return line;
}

bool LineReader::fill(int descriptor) {
  char block[65536];
  const ssize_t count = read(descriptor, block, sizeof block);
  if (count > 0) pending_.append(block, count);
  return count > 0 || (count < 0 && errno == EINTR);
}

bool send_line(int socket, const std::string& line) {
  const std::string bytes = line + "\n";
  for (size_t sent = 0; sent < bytes.size();) {
    const ssize_t count = send(socket, bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) sent += count;
  }
  return true;
}

pid_t Spawner::start(const std::vector<std::string>& command, const Environment& environment) const {
  const auto pointers_to = [](const std::vector<std::string>& texts) {
    std::vector<char*> pointers(texts.size() + 1);
    for (size_t index = 0; index < texts.size(); ++index) pointers[index] = const_cast<char*>(texts[index].c_str());
    return pointers;
  };
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!environment.contains({*variable, std::strcspn(*variable, "=")})) variables.emplace_back(*variable);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t ignored_here;  // A worker ignores this signal, and its programs must not inherit that.
  sigemptyset(&ignored_here);
  sigaddset(&ignored_here, SIGTTOU);
  posix_spawnattr_setsigdefault(&attributes, &ignored_here);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = -1;
  const int cause = posix_spawnp(&pid, command.at(0).c_str(), &actions, &attributes, pointers_to(command).data(),
                                 pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  if (cause != 0) {
    fail(cause == ENOMEM || cause == EAGAIN ? ErrorKind::system : ErrorKind::invalid_input, "cannot start {}: {}",
         command[0], std::strerror(cause));
  }
  return pid;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, int shared_memory) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail(ErrorKind::system, "cannot start a worker: {}", std::strerror(errno));
  }
  socket_ = Descriptor(ends[0]);
  const Descriptor child_end(ends[1]);
  Spawner spawner;
  posix_spawn_file_actions_adddup2(&spawner.actions, child_end.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&spawner.actions, STDERR_FILENO, STDOUT_FILENO);  // Keeps driver logs off stdout.
  if (shared_memory >= 0) posix_spawn_file_actions_adddup2(&spawner.actions, shared_memory, shared_memory_descriptor);
  pid_ = spawner.start(command);
}

ChildProcess::~ChildProcess() { end(); }

std::optional<std::string> ChildProcess::ask(const std::string& request, double deadline,
                                             const std::atomic<bool>* interrupted) {
  hung_up_ = !send_line(socket_.get(), request);
  while (!hung_up_ && (interrupted == nullptr || !*interrupted)) {
    if (auto reply = replies_.take()) return reply;
    const double left = deadline - steady_seconds();
    if (left <= 0) break;
    // A signal that came just before the wait is noticed at the next wake-up.
    pollfd readable{socket_.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(std::min(left, 0.2) * 1000) + 1) > 0)
      hung_up_ = !replies_.fill(socket_.get());
  }
  return std::nullopt;
}

void ChildProcess::pause() const {
  kill(pid_, SIGSTOP);
  siginfo_t info{};
  while (waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
}

void ChildProcess::resume() const { kill(pid_, SIGCONT); }

std::string ChildProcess::end() {
  if (pid_ < 0) return "";
  // SIGTERM lets a worker kill the command that it is running. The worker's socket closes when it exits.
  kill(pid_, SIGTERM);
  resume();
  pollfd closed{socket_.get(), POLLRDHUP, 0};
  while (poll(&closed, 1, 2000) < 0 && errno == EINTR) {
  }
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
  if (!hung_up_) return "";
  if (WIFEXITED(status)) return fmt::format("exit code {}", WEXITSTATUS(status));
  return WTERMSIG(status) == SIGKILL ? "killed, perhaps for lack of memory" : strsignal(WTERMSIG(status));
}

}  // namespace tftune
