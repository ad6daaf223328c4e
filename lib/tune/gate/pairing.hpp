// All that the gate knows of the two things that it compares. Tests put a simulated clock behind it.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "tune/measure/process.hpp"

namespace tftune {

enum class Verdict {
  pass,          ///< A slowdown of the threshold is excluded.
  regression,    ///< Slower for certain, and by more than the threshold as far as can be told, twice over.
  inconclusive,  ///< The budget ended first.
  wrong,         ///< The candidate crashed, hung or gave a wrong result.
  missing,       ///< Only the baseline has it.
  removed,       ///< Missing, with the user's leave.
  added,         ///< Only the candidate has it. Spelled "new".
  unmeasured,    ///< It cannot be compared on this machine.
};

std::string to_string(Verdict verdict);

/// One benchmark of a gate.
struct Subject {
  std::string name;
  std::optional<Verdict> verdict{};  ///< Set if it is known without timing.
  std::string note{};
};

/// Ends the measuring of one subject.
struct Settled : std::runtime_error {
  Settled(Verdict given, const std::string& note) : std::runtime_error(note), verdict(given) {}
  Verdict verdict;
};

/// The two sides' times, taken one straight after the other.
struct Round {
  double baseline_ns = 0;
  double candidate_ns = 0;
};

class Pairing {
 public:
  virtual ~Pairing() = default;

  const std::vector<Subject>& subjects() const { return subjects_; }

  /// What the selectors left out, and why.
  const std::set<std::string>& notes() const { return notes_; }

  /// The blocks that follow share no process and no page with earlier ones.
  virtual void start_pass() = 0;

  /// Times that stand for a few rounds. A subject gets at most one block in a pass. Throws Settled, or Stopped.
  virtual Round measure_block(size_t subject) = 0;

  /// How far, as a logarithm, the subject's ratio may be off for reasons that more blocks would not show.
  virtual double allowance(size_t /*subject*/) const { return 0; }

  virtual double now() { return steady_seconds(); }

 protected:
  /// Calls round(candidate_first) for about `seconds`. Each side goes first as often as the other, so that neither
  /// drift nor what one leaves behind favours a side.
  void alternate(double seconds, const std::function<void(bool candidate_first)>& round);

  bool toss() { return random_() % 2 == 0; }

  std::vector<Subject> subjects_;
  std::set<std::string> notes_;

 private:
  std::mt19937_64 random_{std::random_device()()};
};

/// Long enough that each side gets an undisturbed sample.
constexpr double usual_block_seconds = 0.04;

}  // namespace tftune
