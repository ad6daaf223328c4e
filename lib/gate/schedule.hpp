// Decides whether the two sides of a benchmark take turns, or run together on one CPU.
//
// Together, the scheduler alternates them every few milliseconds, so noise hits both alike, and their CPU times are
// compared. That sees no waiting and no second core, and lets the sides share caches, files and ports. So each
// benchmark starts in turns, and goes together only if those runs show that none of this matters.
#pragma once

#include "gate/harness/harness.hpp"

namespace tftune {

enum class Schedule { automatic, turns, together };
inline const std::vector<std::string> schedule_names{"auto", "turns", "together"};

/// The baseline's, then the candidate's.
using ReadingPair = std::array<Reading, 2>;

class Scheduler {
 public:
  /// `cache_bytes` is the size of the outermost cache.
  Scheduler(Schedule asked, double threshold, int64_t cache_bytes)
      : asked_(asked), threshold_(threshold), cache_bytes_(cache_bytes) {}

  /// Whether the next round should be run together.
  bool wants_together() const;

  /// Whether the next round should have no other benchmark, to show whose doing it was that spoiled a shared one.
  bool needs_own_run() const { return needs_own_run_; }

  /// A round in turns, in which both sides were timed. `shared` says that its processes ran other benchmarks too.
  void add_turns(const ReadingPair& readings, bool shared = false);

  /// A side had no time for it in a round together.
  void fail_together(bool shared);

  /// Whether that round counts. If it does not, the next is in turns.
  bool add_together(const ReadingPair& readings);

  void rule_out(std::string reason) { ruled_out_ = std::move(reason); }

  /// Why it takes turns, or what running together on demand may hide; empty if there is nothing to say.
  std::string note() const;

 private:
  /// What these rounds in turns have against running together; empty if nothing.
  std::string objection(std::span<const ReadingPair> turns) const;

  Schedule asked_;
  double threshold_;
  int64_t cache_bytes_;
  std::vector<ReadingPair> turns_;
  std::vector<double> together_logs_;
  bool agreed_ = false;
  bool needs_own_run_ = false;
  bool failed_together_ = false;
  std::string ruled_out_;
};

}  // namespace tftune
