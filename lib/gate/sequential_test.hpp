// Decides one benchmark from its blocks, as they come.
#pragma once

#include "gate/gate.hpp"
#include "gate/series.hpp"

namespace tftune {

/// A screening series of blocks, then a confirming one if the benchmark looks slower.
class SequentialTest {
 public:
  /// `rivals` is the number of benchmarks tested. Any of them could raise a false alarm, so the low tail's probability
  /// is divided among them (Bonferroni). A pass needs all of them to pass, so the high tail needs no correction.
  SequentialTest(const Subject& subject, size_t rivals, double threshold);

  const Finding& finding() const { return finding_; }
  bool open() const { return finding_.verdict == Verdict::inconclusive; }

  /// Whether it looks slower, and a few more blocks would tell.
  bool suspect() const;

  void add(const Round& block, double allowance);
  Conditions conditions() const;
  void settle(const Settled& settled);

  /// `ending` says why there are no more blocks.
  Finding close(double block_seconds, const std::string& ending);

 private:
  double missing_blocks() const;
  std::optional<Ratio> widened(std::optional<Ratio> ratio) const;
  void judge(const std::optional<Ratio>& look);

  Finding finding_;
  double limit_;
  double low_tail_;
  double allowance_ = 0;
  Series all_;  ///< The screening series, which goes on beside the confirming one.
  std::optional<Series> confirming_;
};

/// Tests one benchmark twice over: on all its blocks, and on the quiet ones. A verdict from disturbed blocks stands
/// only if the budget ends before the quiet ones give theirs.
class WatchedTest {
 public:
  /// From the least pressing to the most.
  enum class Need { none, quiet_blocks, blocks, urgent_blocks, first_block };

  WatchedTest(const SequentialTest& test, bool under_load) : all_(test), quiet_(test), under_load_(under_load) {}

  Need need() const;
  void add(const Round& block, double allowance);
  void settle(const Settled& settled) { quiet_.settle(settled); }

  /// As things stand.
  const Finding& finding() const { return (quiet_.open() ? all_ : quiet_).finding(); }
  Finding close(const std::string& ending) { return (quiet_.open() ? all_ : quiet_).close(block_seconds, ending); }

  double block_seconds = 0;  ///< Its share of the latest pass that it was due in.

 private:
  SequentialTest all_, quiet_;
  bool under_load_;
  bool doubted_ = false;
  size_t blocks_in_doubt_ = 0;
};

}  // namespace tftune
