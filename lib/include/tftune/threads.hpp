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

/// Keeps the main thread's calls on one thread, as in a child that has inherited its parent's OpenMP pool. The library
/// detects that itself, and at a fork() that it sees, it ends the caller's idle pool so that the child has threads.
void note_fork();

}  // namespace tftune
#pragma GCC visibility pop
