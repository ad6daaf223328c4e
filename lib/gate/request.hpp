// The layer's entry: turns what the user asks of `tftune gate` into two sides, and gates them.
#pragma once

#include "gate/gate.hpp"
#include "tune/workload/selection.hpp"

namespace tftune {

/// The members are the options of `tftune gate`. One of the baselines is set.
struct GateRequest {
  std::string base, baseline_command, baseline_exe, baseline_profile, baseline_results;
  std::string command, exe, profile;
  Selection selection;
  std::string build;
  std::vector<std::string> shared;
  bool bisect = false;
  bool fresh = false;
  std::string harness = "auto", schedule = "auto";
  bool memory = false;  ///< Gates peak memory too.
  GateRules rules;
  double budget_seconds = INFINITY;  ///< Each gate of a bisection has the whole of it.
  WorkerOptions workers;
  std::function<void(const std::string& subject, const std::string& detail)> on_status;
  std::function<void(const std::string& text)> on_warning;
};

struct GateReport {
  GateRules rules;
  std::string mode{};  ///< "exe", "profile", "results", "cmd" or "base".
  std::string baseline{};
  std::string candidate{};
  double seconds = 0;
  Machine machine{};
  GateResult result{};
  std::string harness{};               ///< Empty unless the sides are commands.
  std::vector<Finding> net_effects{};  ///< Of two profiles, on a model or a recording.
};

/// Throws Error if the sides cannot be made, and Stopped if the user interrupts.
GateReport run_gates(const GateRequest& request);

}  // namespace tftune
