#include "base/threads.hpp"

#include <pthread.h>

#include <set>
#include <utility>
#include <vector>

namespace tftune {
namespace {

std::atomic<bool> forked{false};
thread_local int host_threads = 0;

/// Never destroyed, since a static Context may outlive it.
struct ForkSafeMutexes {
  static ForkSafeMutexes& all() {
    static auto* mutexes = new ForkSafeMutexes;
    return *mutexes;
  }
  static void lock_all() {
    all().guard.lock();
    for (std::mutex* mutex : all().members) mutex->lock();
  }
  static void unlock_all() {
    for (std::mutex* mutex : all().members) mutex->unlock();
    all().guard.unlock();
  }

  std::mutex guard;
  std::set<std::mutex*> members;
};

// Registered at load time: the host may use OpenMP and fork before it first calls the library.
[[maybe_unused]] const int fork_handler = pthread_atfork(ForkSafeMutexes::lock_all, ForkSafeMutexes::unlock_all, [] {
  ForkSafeMutexes::unlock_all();
  note_fork();
});

}  // namespace

bool in_forked_child() { return forked.load(std::memory_order_relaxed); }

void note_fork() { forked = true; }

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(ForkSafeMutexes::all().guard);
  ForkSafeMutexes::all().members.insert(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(ForkSafeMutexes::all().guard);
  ForkSafeMutexes::all().members.erase(this);
}

HostTeam::HostTeam(int threads) : outer_(std::exchange(host_threads, threads)) {}
HostTeam::~HostTeam() { host_threads = outer_; }
int host_team_size() { return host_threads; }

WorkQueue::WorkQueue(int threads, int64_t count, std::byte* storage) {
  if (storage != nullptr) {
    shares_ = {new (storage) Share[threads], static_cast<size_t>(threads)};
  } else {
    thread_local std::vector<Share> own;
    if (std::ssize(own) < threads) own = std::vector<Share>(threads);
    shares_ = std::span(own).first(threads);
  }
  for (int thread = 0; thread < threads; ++thread) {
    const Range range = even_part(count, threads, thread);
    shares_[thread].next.store(range.begin, std::memory_order_relaxed);
    shares_[thread].end = range.end;
  }
}

}  // namespace tftune
