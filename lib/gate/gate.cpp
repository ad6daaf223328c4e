#include "gate/gate.hpp"

#include <algorithm>
#include <cmath>

#include "gate/sequential_test.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

// Without a budget, the gate has time for this many passes like its first, and a minute at least. Once it has failed
// and has no suspect left, more time would only fill in the table.
constexpr double usual_passes = 20;
constexpr double least_gate_seconds = 60;
constexpr double least_failed_gate_seconds = 50;

/// Without a budget, this many regressions each get this long for their sampling, even if the gate's time is up.
constexpr size_t surely_attributed = 10;
constexpr double attribution_seconds = 30;

Verdict after_rules(const Finding& finding, const GateRules& rules) {
  const bool may_be_slower = finding.verdict == Verdict::regression || finding.verdict == Verdict::inconclusive;
  if (may_be_slower && rules.accepts(finding.name)) return Verdict::accepted;
  if (finding.verdict == Verdict::missing && rules.excuses(finding.name)) return Verdict::removed;
  if (finding.verdict == Verdict::unmeasured && rules.excuses(finding.name)) return Verdict::excused;
  return finding.verdict;
}

class GateRun {
 public:
  GateRun(Pairing& pairing, const GateOptions& options) : pairing_(pairing), options_(options) {
    const std::vector<Subject>& subjects = pairing.subjects();
    const size_t rivals = std::ranges::count_if(subjects, [](const Subject& one) { return !one.verdict; });
    for (const Subject& subject : subjects)
      tests_.emplace_back(SequentialTest(subject, rivals, options.rules.threshold_of(subject.name)),
                          options.under_load);
  }

  /// Each pass takes one block for each of the benchmarks that need one most, so that a benchmark's blocks sample the
  /// machine's load over the whole run.
  void measure() {
    const double start = pairing_.now();
    for (double deadline = pairing_.deadline;;) {
      pairing_.deadline = deadline;
      ending_ = "the budget ended";
      Need wanted = Need::none;
      for (const WatchedTest& test : tests_) wanted = std::max(wanted, test.need());
      if (wanted < Need::urgent_blocks) {
        attribute_regressions();
        pairing_.deadline = deadline;
        const auto failed = [&](const WatchedTest& test) { return fails(after_rules(test.finding(), options_.rules)); };
        if (!has_budget_ && std::ranges::any_of(tests_, failed)) {
          pairing_.deadline = start + least_failed_gate_seconds;
          ending_ = "another benchmark failed, so measuring ended";
        }
      }
      if (wanted == Need::none) return;
      take_pass(wanted);
      if (wanted == Need::first_block && !has_budget_)
        deadline = start + std::max(least_gate_seconds, usual_passes * (pairing_.now() - start));
    }
  }

  /// The worst first, in case the time runs out.
  void attribute_regressions() {
    std::multimap<double, size_t, std::greater<>> pending;
    for (size_t index = 0; index < tests_.size(); ++index) {
      if (const Finding& finding = tests_[index].finding(); is_attributed(finding) && !attributions_.contains(index))
        pending.emplace(finding.ratio.value_or(Ratio{}).estimate, index);
    }
    for (const auto& [ratio, index] : pending) {
      if (!has_budget_ && attributions_.size() < surely_attributed)
        pairing_.deadline = std::max(pairing_.deadline, pairing_.now() + attribution_seconds);
      stop_if_late();
      attributions_[index] = pairing_.attribute(index, typical_times(tests_[index].finding()));
    }
  }

  std::vector<Finding> close() {
    share_out_pass();
    std::vector<Finding> findings;
    findings.reserve(tests_.size());
    for (size_t index = 0; index < tests_.size(); ++index) {
      Finding& finding = findings.emplace_back(tests_[index].close(ending_));
      if (finding.ratio) finding.schedule_note = pairing_.schedule_note(index);
      finding.verdict = after_rules(finding, options_.rules);
      if (!is_attributed(finding)) continue;
      finding.attribution = attributions_.contains(index)
                                ? attributions_.at(index)
                                : Attribution{.note = "a longer --budget would show where the time went"};
    }
    return findings;
  }

 private:
  using Need = WatchedTest::Need;

  void stop_if_late() const {
    if (pairing_.now() >= pairing_.deadline) throw Stopped(false);
  }

  void take_pass(Need wanted) {
    stop_if_late();
    pairing_.due.clear();
    for (size_t index = 0; index < tests_.size(); ++index) {
      if (tests_[index].need() == wanted) pairing_.due.push_back(index);
    }
    size_t decided = std::ranges::count(tests_, Need::none, &WatchedTest::need);
    const double start = pairing_.now();
    pairing_.start_pass();
    for (const size_t index : pairing_.due) {
      stop_if_late();
      if (options_.on_progress) options_.on_progress(decided, tests_.size(), pairing_.subjects()[index].name);
      try {
        const Round block = pairing_.measure_block(index);
        tests_[index].add(block, pairing_.allowance(index));
      } catch (const Settled& settled) {
        tests_[index].settle(settled);
      }
      decided += tests_[index].need() == Need::none ? 1 : 0;
      ++pass_blocks_;
      pass_seconds_ = pairing_.now() - start;
    }
    share_out_pass();
  }

  /// Evenly, since one run may serve many benchmarks. A pass that was cut short also speaks for those it did not reach.
  void share_out_pass() {
    for (const size_t index : pairing_.due) {
      if (pass_blocks_ > 0) tests_[index].block_seconds = pass_seconds_ / static_cast<double>(pass_blocks_);
    }
    pass_blocks_ = 0;
  }

  bool is_attributed(const Finding& finding) const {
    return options_.attributes && finding.metric == Metric::time && finding.verdict == Verdict::regression &&
           !options_.rules.accepts(finding.name);
  }

  Pairing& pairing_;
  const GateOptions& options_;
  const bool has_budget_ = std::isfinite(pairing_.deadline);
  std::vector<WatchedTest> tests_;
  std::map<size_t, Attribution> attributions_;
  std::string ending_;  ///< Why measuring would end at the pairing's deadline.
  size_t pass_blocks_ = 0;
  double pass_seconds_ = 0;
};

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
  GateRun run(pairing, options);
  for (const auto step : {&GateRun::measure, &GateRun::attribute_regressions}) {
    try {
      (run.*step)();
    } catch (const Stopped& stop) {
      if (stop.interrupted) throw;
    }
  }
  GateResult result{.findings = run.close()};
  const auto any = [&](const auto& test) { return std::ranges::any_of(result.findings, test); };
  if (any([](const Finding& one) { return fails(one.verdict); })) {
    result.verdict = Verdict::regression;
    return result;
  }
  // A pass without a ratio is of two sides that are the same.
  const auto passes = static_cast<size_t>(std::ranges::count(result.findings, Verdict::pass, &Finding::verdict));
  const size_t excused = passes > 0 ? std::ranges::count(result.findings, Verdict::excused, &Finding::verdict) : 0;
  const bool compared_any =
      any([](const Finding& one) { return one.ratio.has_value(); }) || passes + excused == result.findings.size();
  result.comparable = compared_any && !any(&Finding::uncompared);
  if (!result.comparable || any([](const Finding& one) { return one.verdict == Verdict::inconclusive; })) {
    result.verdict = Verdict::inconclusive;
  }
  return result;
}

}  // namespace tftune
