// The gate's interface to the baseline and the candidate. Tests implement it with a simulated clock.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "gate/attribution/attribution.hpp"
#include "tune/measure/process.hpp"

namespace tftune {

enum class Verdict {
  pass,          ///< The whole confidence interval is below the threshold.
  regression,    ///< Significantly slower, with an estimate above the threshold, twice; or certainly past it.
  inconclusive,  ///< The budget ended first.
  wrong,         ///< The candidate crashed, hung or gave a wrong result.
  missing,       ///< Only the baseline has it.
  accepted,      ///< A regression, or inconclusive, but accepted by a commit's trailer.
  removed,       ///< Missing, but excused.
  excused,       ///< Unmeasured, but excused.
  added,         ///< Only the candidate has it. Spelled "new".
  unmeasured,    ///< It cannot be compared on this machine.
  skipped,       ///< Both sides' suites skip it.
};

enum class Metric { time, memory };

std::string to_string(Verdict verdict);

/// One benchmark of a gate.
struct Subject {
  std::string name;
  std::optional<Verdict> verdict{};  ///< Set if it is known without timing.
  std::string note{};
  Metric metric = Metric::time;
  bool elsewhere = false;  ///< It is unmeasured since it concerns only other machines, which does not hold up a pass.
  /// For a problem of a model or a recording: the pass of the program that it is part of, and how many times what is
  /// timed runs in that.
  std::string group{};
  double calls = 0;
};

/// Thrown to stop measuring one subject and give it this verdict.
struct Settled : std::runtime_error {
  Settled(Verdict given, const std::string& note) : std::runtime_error(note), verdict(given) {}
  Verdict verdict;
};

class Pairing {
 public:
  virtual ~Pairing() = default;

  const std::vector<Subject>& subjects() const { return subjects_; }

  /// What the selectors left out, and why.
  const std::set<std::string>& notes() const { return notes_; }

  /// The blocks that follow share no process and no page with earlier ones.
  virtual void start_pass() = 0;

  /// Representative times from a few rounds. A subject gets at most one block in a pass. Throws Settled, or Stopped.
  virtual Round measure_block(size_t subject) = 0;

  /// How far, as a logarithm, the subject's ratio may be off for reasons that more blocks would not show.
  virtual double allowance(size_t /*subject*/) const { return 0; }

  /// Why the subject was scheduled as it was, if that needs saying.
  virtual std::string schedule_note(size_t /*subject*/) const { return ""; }

  /// Samples both sides of a regression whose typical times are given. Throws Stopped.
  virtual Attribution attribute(size_t /*subject*/, const Round& /*times*/) { return {}; }

  /// The name of the harness, for commands.
  virtual std::string harness() const { return ""; }

  virtual double now() { return steady_seconds(); }

  /// The subjects that get a block in this pass, for a pairing that measures several at once.
  std::vector<size_t> due;

  /// When runs are cut short, on the clock of now(). It starts as the end of the budget, or without one is infinite,
  /// and the time follows the suite's size. A build moves it, and so may the gate between passes.
  double deadline = INFINITY;

 protected:
  /// Calls round(order) for about `seconds`. Each side goes first as often as the other, so that neither
  /// drift nor leftover cache state favours a side. Returns the conditions meanwhile.
  Conditions alternate(double seconds, const std::function<void(SideOrder)>& round);

  SideOrder random_order() { return random_() % 2 == 0 ? baseline_first : candidate_first; }

  std::vector<Subject> subjects_;
  std::set<std::string> notes_;

 private:
  std::mt19937_64 random_{std::random_device()()};
};

/// Long enough that each side gets an undisturbed sample.
constexpr double usual_block_seconds = 0.04;

}  // namespace tftune
