// The threads that a call runs on, and their scratch: tftune's own, or those that a host lends. A kernel is written
// once for both.
//
// On own threads one thread makes the call, and share() starts the others. On lent threads all make the call, each with
// a Team of its own. So whatever a call writes outside share() is for the thread that leads() to write.
#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <string_view>

#include "base/memory.hpp"
#include "base/threads.hpp"

namespace tftune {

class Team {
 public:
  /// Two cache lines, since adjacent-line prefetchers pair them.
  static constexpr int64_t alignment = 2 * cache_line_bytes;

  /// A plan's scratch_bytes(), if it uses `bytes` of scratch() and shares work among at most that many threads.
  static constexpr int64_t scratch_bytes(int threads, int64_t bytes) {
    const int64_t used = round_up(bytes, alignment) + (threads > 1 ? threads * alignment : 0);
    return used > 0 ? used + alignment : 0;
  }

  /// `bytes` is from scratch_bytes(). Throws, starting with `op`, if lent threads lack something. A thread has one
  /// Team at a time, as it has one thread_scratch().
  Team(std::string_view op, const LentThread& thread, int64_t bytes)
      : lent_(thread.count != 0 || thread.index != 0 ? &thread : nullptr) {
    if (lent_ != nullptr) check(op, bytes);
    if (bytes == 0) return;
    scratch_ = lent_ != nullptr ? thread.scratch.data() : thread_scratch(bytes);
    scratch_ += -reinterpret_cast<uintptr_t>(scratch_) % alignment;
    end_ = scratch_ + (bytes - alignment);
  }

  /// The same for all threads. What the leader writes there before share(), all can read within it.
  std::byte* scratch() const { return scratch_; }

  bool leads() const { return lent_ == nullptr || lent_->index == 0; }

  class Member;

  /// Hands out the pieces [0, count), by calling body(member) on each of at most `threads` threads. Only the leader's
  /// count matters. The body must not throw. A lent thread returns when no piece is left to take.
  template <class Body>
  void share(int threads, int64_t count, const Body& body) const;

  /// Returns when the pieces of the last share() are done. It must come before another.
  void wait() const {
    if (lent_ != nullptr && lent_->count > 1) lent_->barrier();
  }

 private:
  /// What is left of one thread's share of the pieces. These lie at the end of the scratch.
  struct alignas(alignment) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void check(std::string_view op, int64_t bytes) const;
  std::span<Share> deal(int threads, int64_t count) const;

  const LentThread* lent_;
  std::byte* scratch_ = nullptr;
  std::byte* end_ = nullptr;
};

/// One thread within share(). It first takes its own contiguous share of the pieces, which is the same from call to
/// call and so stays in its cache. It then helps with the others', so a slow core holds nobody up.
class Team::Member {
 public:
  /// The next piece, or -1 when none is left.
  int64_t next() {
    if (shares_.empty()) return continues() ? alone_.begin++ : -1;
    for (; shares_left_ > 0; --shares_left_, share_ = (share_ + 1) % shares_.size()) {
      Share& share = shares_[share_];
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      const int64_t taken = share.next.fetch_add(1, std::memory_order_relaxed);
      if (taken < share.end) return taken;
    }
    return -1;
  }

  /// Whether the piece after the last one taken is still free, and so most likely this thread's next.
  bool continues() const {
    if (shares_.empty()) return alone_.size() > 0;
    return shares_[share_].next.load(std::memory_order_relaxed) < shares_[share_].end;
  }

  const int index;
  const int threads;  ///< That take part. They may be fewer than were asked for, down to one.

 private:
  friend class Team;
  Member(int thread, int team, std::span<Share> shares, int64_t count)
      : index(thread), threads(team), shares_(shares), share_(thread), shares_left_(shares.size()), alone_{0, count} {}

  std::span<Share> shares_;
  size_t share_;
  size_t shares_left_;
  Range alone_;  ///< A single thread has no shares, and counts through these without atomics.
};

template <class Body>
void Team::share(int threads, int64_t count, const Body& body) const {
  if (lent_ != nullptr) threads = std::min(threads, lent_->count);
  const auto work = [&body, count, shares = threads > 1 ? deal(threads, count) : std::span<Share>()](int index,
                                                                                                     int team) {
    Member member(index, team, shares, count);
    body(member);
  };
  if (lent_ == nullptr) return parallel(threads, work);
  wait();
  if (lent_->index < threads) work(lent_->index, threads);
}

}  // namespace tftune
