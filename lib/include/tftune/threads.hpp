// For a host program with threads of its own. It can lend them to any plan, or share its OpenMP pool with the library.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#pragma GCC visibility push(default)
namespace tftune {

/// One thread of a team that the host lends to a plan's run(), which then starts no thread, allocates nothing, and
/// gives the same bits. Once the inputs are ready, each of the `count` threads makes the same call with its own
/// `index`. The output is complete, and the scratch is free, when all have returned. If an argument is wrong, every
/// thread throws before the barrier.
struct LentThread {
  int index = 0;
  int count = 1;
  std::span<std::byte> scratch{};   ///< The same for all threads, of the plan's scratch_bytes(), at any alignment.
  std::function<void()> barrier{};  ///< Returns when all `count` threads have called it.
};

/// Lends none: its count is 0. One thread makes the call, which runs on the library's threads and scratch.
extern const LentThread own_threads;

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

/// Ends the OpenMP threads that wait for the calling thread's next team, such as those that packing has left.
void end_idle_threads();

}  // namespace tftune
#pragma GCC visibility pop
