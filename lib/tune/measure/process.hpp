// A child process that answers lines with lines, over a socket on its standard input.
#pragma once

#include <spawn.h>
#include <sys/types.h>

#include <atomic>
#include <optional>
#include <vector>

#include "base/file.hpp"
#include "tune/measure/command.hpp"
#include "tune/measure/sampler.hpp"

namespace tftune {

/// Splits what arrives on a descriptor into lines.
class LineReader {
 public:
  /// A complete line, if one has arrived.
  std::optional<std::string> take();

  /// Waits for more bytes. False at the end of the input.
  bool fill(int descriptor);

 private:
  std::string pending_;
};

/// False if the other end has gone.
bool send_line(int socket, const std::string& line);

/// Starts a program in a process group of its own, so that Ctrl-C reaches only the parent.
struct Spawner {
  Spawner() { posix_spawn_file_actions_init(&actions); }
  ~Spawner() { posix_spawn_file_actions_destroy(&actions); }
  Spawner(const Spawner&) = delete;
  Spawner& operator=(const Spawner&) = delete;

  /// A bare program name is looked up in this process's PATH. Throws if it cannot be started.
  pid_t start(const std::vector<std::string>& command, const Environment& environment = {}) const;

  posix_spawn_file_actions_t actions{};
};

class ChildProcess {
 public:
  /// `shared_memory`, unless negative, is the descriptor that the child gets as shared_memory_descriptor.
  explicit ChildProcess(const std::vector<std::string>& command, int shared_memory = -1);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Nothing if the child died, `deadline` passed or `interrupted` was set first; end() then tells which.
  std::optional<std::string> ask(const std::string& request, double deadline, const std::atomic<bool>* interrupted);

  /// Returns once all its threads have stopped, so that none spins on a core that a sample needs.
  void pause() const;
  void resume() const;

  /// Kills the child if it lives. Says how it died if it did so by itself; else the result is empty.
  std::string end();

 private:
  pid_t pid_ = -1;
  Descriptor socket_;
  LineReader replies_;
  bool hung_up_ = false;
};

}  // namespace tftune
