// One side of a gate between commands, with the harness that drives it.
#pragma once

#include "gate/harness/harness.hpp"
#include "gate/pairings.hpp"

namespace tftune {

using Names = std::vector<std::string>;

class CommandSide {
 public:
  CommandSide(GateSide side, const CommandSetting& setting, double& deadline)
      : program(side, setting.commands[side], setting.request.workers, deadline, setting.request.memory) {}

  /// Takes a harness of this kind. In the names, "." stands for the checkout's path. Throws as Harness::list.
  Names list(const HarnessKind& kind, const CommandSide* baseline, double patience_seconds);

  /// Gives each of the names a reading, unless the program ran to its end without it. On a CPU that it shares with the
  /// other side it reads CPU times. Otherwise, benchmarks that a failed run did not reach are run again.
  Readings run(const Names& names, double seconds, const RunTerms& terms);

  /// Runs one benchmark behind the terms' launcher, and returns how that failed, if it did.
  std::string profile(const std::string& name, double seconds, const RunTerms& terms);

  /// Whether the benchmark spends far longer than it times, as with a set-up in each iteration. It must run alone.
  bool is_slow(const std::string& name) const { return most_seconds_.contains(name); }

  bool runs_tests() const { return harness_->runs_tests; }
  double start_seconds() const { return harness_->start_seconds; }

  Program program;

 private:
  Readings run_once(const Names& names, double seconds, const RunTerms& terms, std::string& failure);

  std::unique_ptr<Harness> harness_;
  std::map<std::string, std::string> own_names_;
  std::map<std::string, double> most_seconds_;
};

/// The baseline, then the candidate.
using CommandSides = std::array<CommandSide, 2>;

/// How long a run of the candidate may take.
double candidate_patience(const CommandSides& sides);

/// What a side's failure makes of a benchmark.
Settled side_failed(GateSide side, const std::string& cause);

/// Nothing bounds a run of the baseline but this.
constexpr double baseline_patience_seconds = 1800;

}  // namespace tftune
