// The two ways in which kernels use threads. Both run on OpenMP, so that a host's own pool is shared.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>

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

/// Hands out the numbers [0, count) to a team. A thread first takes its own contiguous share, which is the same from
/// call to call and so stays in its cache. It then helps with the others', so a slow core holds nobody up.
class WorkQueue {
 public:
  /// Two cache lines for each thread, since adjacent-line prefetchers pair them.
  static constexpr int64_t share_bytes = 128;

  /// The cursors live in `storage`, aligned to share_bytes. Without it they live in this thread's own storage, which
  /// holds one queue at a time.
  WorkQueue(int threads, int64_t count, std::byte* storage = nullptr);

  /// One thread's position in the queue.
  class Taker {
   public:
    Taker(const WorkQueue& queue, int thread) : queue_(queue), share_(thread), shares_left_(queue.shares_.size()) {}

    /// The next number, or -1 when none is left.
    int64_t next() {
      for (; shares_left_ > 0; --shares_left_, share_ = (share_ + 1) % queue_.shares_.size()) {
        Share& share = queue_.shares_[share_];
        if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
        const int64_t taken = share.next.fetch_add(1, std::memory_order_relaxed);
        if (taken < share.end) return taken;
      }
      return -1;
    }

    /// Whether the number after the last one taken is still free, and so most likely this thread's next.
    bool continues() const {
      return queue_.shares_[share_].next.load(std::memory_order_relaxed) < queue_.shares_[share_].end;
    }

   private:
    const WorkQueue& queue_;
    size_t share_;
    size_t shares_left_;
  };

 private:
  struct alignas(share_bytes) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  std::span<Share> shares_;
};

}  // namespace tftune
