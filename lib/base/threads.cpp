#include "base/threads.hpp"

#include <pthread.h>

#include <utility>
#include <vector>

namespace tftune {
namespace {

std::atomic<bool> forked{false};
thread_local int host_threads = 0;

// Registered at load time: the host may use OpenMP and fork before it first calls the library.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, note_fork);

}  // namespace

bool in_forked_child() { return forked.load(std::memory_order_relaxed); }

void note_fork() { forked = true; }

HostTeam::HostTeam(int threads) : outer_(std::exchange(host_threads, threads)) {}
HostTeam::~HostTeam() { host_threads = outer_; }
int host_team_size() { return host_threads; }

WorkQueue::WorkQueue(int threads, int64_t count) {
  thread_local std::vector<Share> storage;
  if (std::ssize(storage) < threads) storage = std::vector<Share>(threads);
  shares_ = std::span(storage).first(threads);
  for (int thread = 0; thread < threads; ++thread) {
    const Range range = even_part(count, threads, thread);
    shares_[thread].next.store(range.begin, std::memory_order_relaxed);
    shares_[thread].end = range.end;
  }
}

}  // namespace tftune
