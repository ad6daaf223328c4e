#include "gate/sequential_test.hpp"

#include <algorithm>
#include <cmath>

#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

constexpr double gate_tail = (1 - gate_confidence) / 2;

/// A benchmark that looks slower is measured ahead of the others until its series has this many blocks.
constexpr size_t urgent_blocks = 8;

/// Before its first look, it looks slower if it is past the threshold by this factor.
constexpr double suspect_margin = 1.05;

}  // namespace

SequentialTest::SequentialTest(const Subject& subject, size_t rivals, double threshold)
    : finding_{.name = subject.name,
               .verdict = subject.verdict.value_or(Verdict::inconclusive),
               .note = subject.note,
               .metric = subject.metric,
               .threshold = threshold,
               .elsewhere = subject.elsewhere},
      limit_(1 + threshold),
      low_tail_(gate_tail / static_cast<double>(std::max<size_t>(rivals, 1))),
      all_(low_tail_, gate_tail) {}

bool SequentialTest::suspect() const {
  if (confirming_) return confirming_->blocks() < urgent_blocks;
  if (finding_.blocks.empty() || finding_.blocks.size() >= 2 * urgent_blocks) return false;
  std::vector<double> ratios;
  ratios.reserve(finding_.blocks.size());
  for (const Round& block : finding_.blocks) ratios.push_back(block.candidate_ns / block.baseline_ns);
  return median(ratios) > suspect_margin * limit_;
}

void SequentialTest::add(const Round& block, double allowance) {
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
Conditions SequentialTest::conditions() const {
  const std::vector<Round>& blocks = finding_.blocks;
  const auto differ = [](const Round& one, const Round& next) {
    return one.baseline_ns != next.baseline_ns || one.candidate_ns != next.candidate_ns;
  };
  if (blocks.size() > 1 && std::ranges::adjacent_find(blocks, differ) == blocks.end()) return {};
  std::vector<Conditions> all(blocks.size());
  std::ranges::transform(blocks, all.begin(), &Round::conditions);
  return mean(all);
}

void SequentialTest::settle(const Settled& settled) {
  finding_ = {.name = finding_.name,
              .verdict = settled.verdict,
              .note = settled.what(),
              .metric = finding_.metric,
              .threshold = finding_.threshold};
}

Finding SequentialTest::close(double block_seconds, const std::string& ending) {
  if (open()) judge((confirming_ ? *confirming_ : all_).last_look());
  // There is no time for a second series. All the blocks together may still leave no doubt.
  if (const auto ratio = widened(all_.last_look()); open() && ratio) {
    finding_.ratio = ratio;
    if (ratio->low > limit_) finding_.verdict = Verdict::regression;
  }
  if (open()) {
    finding_.remark(!finding_.ratio ? ending + " before it was measured twice"
                    : confirming_   ? "looked slower, and " + ending + " before fresh samples confirmed it"
                                    : ending);
    finding_.more_seconds = block_seconds > 0 ? block_seconds * missing_blocks() : 0;
  }
  finding_.conditions = conditions();
  if (finding_.conditions.disturbed()) finding_.remark("the machine was disturbed");
  return std::move(finding_);
}

/// If the estimate holds. One that is near the threshold is taken to end up a quarter of the threshold from it.
double SequentialTest::missing_blocks() const {
  constexpr double fewest = 4;
  if (!finding_.ratio) return fewest;
  const double change = std::log(finding_.ratio->estimate);
  const double threshold = std::log(limit_);
  const bool slower = change > threshold;
  const double reach = (slower ? change : std::max(threshold - change, threshold / 4)) - allowance_;
  if (reach <= 0) return INFINITY;
  return std::max((slower ? 2 : 1) * all_.blocks_for(reach) - static_cast<double>(all_.blocks()), fewest);
}

std::optional<Ratio> SequentialTest::widened(std::optional<Ratio> ratio) const {
  if (!ratio) return ratio;
  return Ratio{ratio->estimate, ratio->low / std::exp(allowance_), ratio->high * std::exp(allowance_)};
}

void SequentialTest::judge(const std::optional<Ratio>& look) {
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

WatchedTest::Need WatchedTest::need() const {
  if (!quiet_.open()) return Need::none;
  if (all_.open())
    return all_.finding().blocks.empty() ? Need::first_block : all_.suspect() ? Need::urgent_blocks : Need::blocks;
  if (!doubted_) return Need::none;
  const bool slower = all_.finding().verdict == Verdict::regression;
  return slower && blocks_in_doubt_ < 2 * urgent_blocks ? Need::urgent_blocks : Need::quiet_blocks;
}

void WatchedTest::add(const Round& block, double allowance) {
  if (under_load_ || !block.conditions.disturbed()) quiet_.add(block, allowance);
  blocks_in_doubt_ += doubted_ ? 1 : 0;
  if (!all_.open()) return;
  all_.add(block, allowance);
  doubted_ = !all_.open() && all_.conditions().disturbed();
}

}  // namespace tftune
