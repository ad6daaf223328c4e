#include "tune/gate/gate.hpp"

#include <algorithm>
#include <cmath>

#include "tune/gate/series.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

constexpr double gate_tail = (1 - gate_confidence) / 2;

/// Benchmarks that look slower are measured ahead of all others until their confirming series has this many blocks.
constexpr size_t urgent_blocks = 8;

/// The sequential test of one benchmark: a screening series of blocks, then a confirming one if it looks slower.
class SequentialTest {
 public:
  /// `rivals` is the number of benchmarks tested. Any of them could raise a false alarm, so the low tail's probability
  /// is divided among them (Bonferroni). A pass needs all of them to pass, so the high tail needs no correction.
  SequentialTest(const Subject& subject, size_t rivals, double threshold)
      : finding_{.name = subject.name,
                 .verdict = subject.verdict.value_or(Verdict::inconclusive),
                 .note = subject.note,
                 .metric = subject.metric},
        limit_(1 + threshold),
        low_tail_(gate_tail / static_cast<double>(std::max<size_t>(rivals, 1))) {}

  bool open() const { return finding_.verdict == Verdict::inconclusive; }
  bool urgent() const { return open() && confirming_ && confirming_->blocks() < urgent_blocks; }

  void add(const Round& block, double allowance) {
    if (block.together != finding_.together()) {
      finding_.blocks.clear();
      finding_.ratio.reset();
      all_ = Series(low_tail_, gate_tail);
      confirming_.reset();
    }
    finding_.blocks.push_back(block);
    allowance_ = allowance;
    const double log_ratio = std::log(block.candidate_ns / block.baseline_ns);
    const std::optional<Ratio> screened = all_.add(log_ratio);
    judge(confirming_ ? confirming_->add(log_ratio) : screened);
  }

  /// Times that repeat to the last bit are counts, which no load changes.
  Conditions conditions() const {
    const std::vector<Round>& blocks = finding_.blocks;
    const auto differ = [](const Round& one, const Round& next) {
      return one.baseline_ns != next.baseline_ns || one.candidate_ns != next.candidate_ns;
    };
    if (blocks.size() > 1 && std::ranges::adjacent_find(blocks, differ) == blocks.end()) return {};
    std::vector<Conditions> all(blocks.size());
    std::ranges::transform(blocks, all.begin(), &Round::conditions);
    return mean(all);
  }

  void settle(const Settled& settled) {
    finding_ = {.name = finding_.name, .verdict = settled.verdict, .note = settled.what(), .metric = finding_.metric};
  }

  Finding close(double block_seconds) {
    if (open()) judge((confirming_ ? *confirming_ : all_).last_look());
    // There is no time for a second series. All the blocks together may still leave no doubt.
    if (const auto ratio = widened(all_.last_look()); open() && ratio) {
      finding_.ratio = ratio;
      if (ratio->low > limit_) finding_.verdict = Verdict::regression;
    }
    if (open()) {
      finding_.remark(!finding_.ratio ? "the budget ended before it was measured twice"
                      : confirming_   ? "looked slower, and the budget ended before fresh samples confirmed it"
                                      : "the budget ended");
      finding_.more_seconds = block_seconds > 0 ? block_seconds * missing_blocks() : 0;
    }
    finding_.conditions = conditions();
    if (finding_.conditions.disturbed())
      finding_.remark("the machine was disturbed: " + to_string(finding_.conditions));
    return std::move(finding_);
  }

 private:
  /// If the estimate holds. One that is near the threshold is taken to end up a quarter of the threshold from it.
  double missing_blocks() const {
    constexpr double fewest = 4;
    if (!finding_.ratio) return fewest;
    const double change = std::log(finding_.ratio->estimate);
    const double threshold = std::log(limit_);
    const bool slower = change > threshold;
    const double reach = (slower ? change : std::max(threshold - change, threshold / 4)) - allowance_;
    if (reach <= 0) return INFINITY;
    return std::max((slower ? 2 : 1) * all_.blocks_for(reach) - static_cast<double>(all_.blocks()), fewest);
  }

  std::optional<Ratio> widened(std::optional<Ratio> ratio) const {
    if (!ratio) return ratio;
    return Ratio{ratio->estimate, ratio->low / std::exp(allowance_), ratio->high * std::exp(allowance_)};
  }

  void judge(const std::optional<Ratio>& look) {
    const std::optional<Ratio> ratio = widened(look);
    if (!ratio) return;
    finding_.ratio = ratio;
    if (ratio->high < limit_) {
      finding_.verdict = Verdict::pass;
    } else if (ratio->low > 1 && ratio->estimate > limit_) {
      if (confirming_) finding_.verdict = Verdict::regression;
      if (!confirming_) confirming_.emplace(gate_tail, gate_tail);
    }
  }

  Finding finding_;
  double limit_;
  double low_tail_;
  double allowance_ = 0;
  Series all_{low_tail_, gate_tail};  ///< The screening series, which goes on beside the confirming one.
  std::optional<Series> confirming_;
};

/// Tests one benchmark twice over: on all its blocks, and on the quiet ones. A verdict from disturbed blocks stands
/// only if the budget ends before the quiet ones give theirs.
class WatchedTest {
 public:
  enum class Need { none, quiet_blocks, blocks, urgent_blocks };

  WatchedTest(const SequentialTest& test, bool under_load) : all_(test), quiet_(test), under_load_(under_load) {}

  Need need() const {
    if (!quiet_.open()) return Need::none;
    if (all_.open()) return all_.urgent() ? Need::urgent_blocks : Need::blocks;
    return doubted_ ? Need::quiet_blocks : Need::none;
  }

  void add(const Round& block, double allowance) {
    if (under_load_ || !block.conditions.disturbed()) quiet_.add(block, allowance);
    if (!all_.open()) return;
    all_.add(block, allowance);
    doubted_ = !all_.open() && all_.conditions().disturbed();
  }

  void settle(const Settled& settled) { quiet_.settle(settled); }
  Finding close() { return (quiet_.open() ? all_ : quiet_).close(block_seconds); }

  double block_seconds = 0;  ///< What its latest block took.

 private:
  SequentialTest all_, quiet_;
  bool under_load_;
  bool doubted_ = false;
};

/// Each pass takes one block for each of the benchmarks that need one most, so that a benchmark's blocks sample the
/// machine's load over the whole run.
void take_blocks(Pairing& pairing, const GateOptions& options, std::vector<WatchedTest>& tests) {
  using Need = WatchedTest::Need;
  size_t decided = std::ranges::count(tests, Need::none, &WatchedTest::need);
  while (decided < tests.size()) {
    const Need wanted = std::ranges::max_element(tests, {}, &WatchedTest::need)->need();
    pairing.due.clear();
    for (size_t index = 0; index < tests.size(); ++index) {
      if (tests[index].need() == wanted) pairing.due.push_back(index);
    }
    pairing.start_pass();
    for (const size_t index : pairing.due) {
      if (pairing.now() >= options.deadline) return;
      if (options.on_progress) options.on_progress(decided, tests.size(), pairing.subjects()[index].name);
      try {
        const double start = pairing.now();
        const Round block = pairing.measure_block(index);
        tests[index].block_seconds = pairing.now() - start;
        tests[index].add(block, pairing.allowance(index));
      } catch (const Settled& settled) {
        tests[index].settle(settled);
      }
      decided += tests[index].need() == Need::none ? 1 : 0;
    }
  }
}

bool may_be_missing(const std::string& name, const GateOptions& options) {
  return std::ranges::any_of(options.allow_missing,
                             [&](const std::string& words) { return (name + " ").starts_with(words + " "); });
}

}  // namespace

bool fails(Verdict verdict) {
  return verdict == Verdict::regression || verdict == Verdict::wrong || verdict == Verdict::missing;
}

Round typical_times(const Finding& finding) {
  std::vector<double> times(finding.blocks.size());
  std::ranges::transform(finding.blocks, times.begin(), &Round::baseline_ns);
  const double baseline_ns = median(times);
  return {baseline_ns, baseline_ns * finding.ratio.value_or(Ratio{}).estimate};
}

GateResult run_gate(Pairing& pairing, const GateOptions& options) {
  const size_t rivals = std::ranges::count_if(pairing.subjects(), [](const Subject& one) { return !one.verdict; });
  std::vector<WatchedTest> tests;
  for (const Subject& subject : pairing.subjects())
    tests.emplace_back(SequentialTest(subject, rivals, options.threshold), options.under_load);
  try {
    take_blocks(pairing, options, tests);
  } catch (const Stopped& stop) {
    if (stop.interrupted) throw;
  }

  GateResult result;
  for (WatchedTest& test : tests) {
    Finding& finding = result.findings.emplace_back(test.close());
    if (finding.ratio) finding.schedule_note = pairing.schedule_note(result.findings.size() - 1);
    if (finding.verdict == Verdict::regression)
      finding.attribution = pairing.attribute(result.findings.size() - 1, typical_times(finding));
    if (finding.verdict == Verdict::missing && may_be_missing(finding.name, options))
      finding.verdict = Verdict::removed;
  }
  const auto any = [&](const auto& test) { return std::ranges::any_of(result.findings, test); };
  if (any([](const Finding& one) { return fails(one.verdict); })) {
    result.verdict = Verdict::regression;
    return result;
  }
  result.comparable = any([](const Finding& one) { return one.ratio.has_value(); }) ||
                      !any([](const Finding& one) { return one.verdict != Verdict::pass; });
  if (!result.comparable || any([](const Finding& one) { return one.verdict == Verdict::inconclusive; })) {
    result.verdict = Verdict::inconclusive;
  }
  return result;
}

}  // namespace tftune
