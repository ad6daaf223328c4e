// For a host program that uses OpenMP itself, and so shares its threads with the library.
#pragma once

#pragma GCC visibility push(default)
namespace tftune {

/// While a HostTeam exists, this thread's calls start at least `threads` threads, and those that a kernel does not need
/// stay idle. Use it for calls between the host's own parallel regions of that size. Otherwise libgomp ends the threads
/// that a smaller team leaves out, and the host's next region has to start them again.
class HostTeam {
 public:
  explicit HostTeam(int threads);
  ~HostTeam();
  HostTeam(const HostTeam&) = delete;
  HostTeam& operator=(const HostTeam&) = delete;

 private:
  int outer_;
};

/// In the child of a fork() the library runs on one thread, since libgomp would hang there. The library detects a
/// fork() itself, unless it is first loaded after the fork: then call this before any other function.
void note_fork();

}  // namespace tftune
#pragma GCC visibility pop
