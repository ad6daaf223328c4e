// tftune's own threads. They are OpenMP's, so that a host's pool is shared, and only this module calls OpenMP. A plan's
// run() takes a Team instead, which may also be lent.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <set>

#include "base/arithmetic.hpp"
#include "tftune/threads.hpp"

namespace tftune {

/// True in the child of a fork() that has asked OpenMP for one thread, or where libgomp would wait for ever on threads
/// that were not copied.
bool alone_since_fork();

/// A mutex for which fork() waits, so that the child finds it free and what it guards whole. Whoever holds one must
/// take no other and must not fork.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
};

/// The size of the calling thread's innermost HostTeam; 0 without one.
int host_team_size();

/// Calls body(index, team) once on each thread of a team. The team may be smaller than asked for, down to one.
template <class Body>
void parallel(int threads, const Body& body) {
  if (threads <= 1 || alone_since_fork()) return body(0, 1);
#pragma omp parallel num_threads(std::max(threads, host_team_size()))
  if (omp_get_thread_num() < threads) body(omp_get_thread_num(), std::min(omp_get_num_threads(), threads));
}

/// Calls body(range) on each thread of a team, with its even part of [0, count).
template <class Body>
void parallel_parts(int threads, int64_t count, const Body& body) {
  parallel(threads, [&](int thread, int team) { body(even_part(count, team, thread)); });
}

/// OMP_THREAD_LIMIT.
int thread_limit();

/// The CPUs to which OMP_PROC_BIND or OMP_PLACES binds the threads; empty if they are not bound.
std::set<int> bound_cpus();

}  // namespace tftune
