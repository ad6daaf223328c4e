// Decides for each benchmark whether the candidate is slower than the baseline. docs/reference/gate.md gives the rules.
#pragma once

#include "gate/pairing.hpp"
#include "gate/rules.hpp"
#include "profile/profile.hpp"

namespace tftune {

constexpr double gate_confidence = 0.95;

struct GateOptions {
  GateRules rules{};
  std::function<void(size_t decided, size_t all, const std::string& name)> on_progress{};
  bool under_load = false;  ///< Disturbed blocks are not measured again.
  bool attributes = true;   ///< Finds where the time of each regression went.
};

struct Finding {
  std::string name;
  Verdict verdict = Verdict::inconclusive;
  std::string note{};
  std::optional<Ratio> ratio{};  ///< Candidate time over baseline time.
  std::vector<Round> blocks{};   ///< One representative pair of times per block.
  Conditions conditions{};       ///< The mean over those blocks.
  Metric metric = Metric::time;
  std::string schedule_note{};
  /// If it is inconclusive: about how much more budget would decide it. Infinite if none would, and 0 if it is unknown.
  double more_seconds = 0;
  std::string first_bad_commit{};
  Attribution attribution{};
  double threshold = 0;
  bool elsewhere = false;  ///< As Subject::elsewhere.

  void remark(const std::string& text) { add_remark(note, text); }
  /// Whether it should have been compared, and was not.
  bool uncompared() const {
    return verdict == Verdict::unmeasured ? !elsewhere : verdict == Verdict::inconclusive && !ratio;
  }
  bool together() const { return !blocks.empty() && blocks.back().together; }

  /// Whether it passes with a gain that is certain, and of a percent or more. The interval's lower end
  /// allows for the number of benchmarks, so the gain must be as large as that half of it too.
  bool improved() const {
    return verdict == Verdict::pass && ratio && ratio->high < 1 && ratio->estimate < 0.99 &&
           ratio->estimate * ratio->estimate < ratio->low;
  }
};

struct GateResult {
  Verdict verdict = Verdict::pass;  ///< Pass, regression or inconclusive.
  /// False if the verdict is inconclusive because a benchmark could not be compared, or none could, as opposed to
  /// noise.
  bool comparable = true;
  std::vector<Finding> findings;
};

/// Whether the verdict fails the gate.
bool fails(Verdict verdict);

/// The typical times of a finding with a ratio. Their quotient is the ratio's estimate.
Round typical_times(const Finding& finding);

/// Throws Stopped if the user interrupts.
GateResult run_gate(Pairing& pairing, const GateOptions& options);

}  // namespace tftune
