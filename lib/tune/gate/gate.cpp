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
      : finding_{subject.name, subject.verdict.value_or(Verdict::inconclusive), subject.note},
        limit_(1 + threshold),
        screening_(gate_tail / static_cast<double>(std::max<size_t>(rivals, 1)), gate_tail) {}

  bool open() const { return finding_.verdict == Verdict::inconclusive; }
  bool urgent() const { return open() && confirming_ && confirming_->blocks() < urgent_blocks; }

  void add(const Round& block, double allowance) {
    finding_.blocks.push_back(block);
    allowance_ = allowance;
    judge(series().add(std::log(block.candidate_ns / block.baseline_ns)));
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

  void settle(const Settled& settled) { finding_ = {finding_.name, settled.verdict, settled.what()}; }

  Finding close() {
    if (open()) judge(series().last_look());
    const auto remark = [&](const std::string& text) { finding_.note += (finding_.note.empty() ? "" : "; ") + text; };
    if (open()) {
      remark(!finding_.ratio ? "the budget ended before it was measured twice"
             : confirming_   ? "looked slower, and the budget ended before fresh samples confirmed it"
                             : "the budget ended");
    }
    finding_.conditions = conditions();
    if (finding_.conditions.disturbed()) remark("the machine was disturbed: " + to_string(finding_.conditions));
    return std::move(finding_);
  }

 private:
  Series& series() { return confirming_ ? *confirming_ : screening_; }

  void judge(std::optional<Ratio> ratio) {
    if (!ratio) return;
    ratio->low /= std::exp(allowance_);
    ratio->high *= std::exp(allowance_);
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
  double allowance_ = 0;
  Series screening_;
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
  Finding close() { return (quiet_.open() ? all_ : quiet_).close(); }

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
    pairing.start_pass();
    for (size_t index = 0; index < tests.size(); ++index) {
      if (tests[index].need() != wanted) continue;
      if (pairing.now() >= options.deadline) return;
      if (options.on_progress) options.on_progress(decided, tests.size(), pairing.subjects()[index].name);
      try {
        const Round block = pairing.measure_block(index);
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
