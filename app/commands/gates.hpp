// Turns the arguments of `tftune gate` into its two sides, and runs the gate, with the further ones of a bisection.
#pragma once

#include "commands/arguments.hpp"
#include "render/gate.hpp"

namespace tftune::app {

/// In the order of Schedule.
inline const std::vector<std::string> schedule_names{"auto", "turns", "together"};

struct GateArguments {
  Selectors selectors;
  std::string baseline_exe, exe, baseline_profile, profile, baseline_results, baseline_command, command;
  std::string base, build;
  std::string harness = "auto", schedule = "auto";
  std::vector<std::string> metrics, shared;
  bool bisect = false;
  bool fresh = false;
  std::string budget;
  std::string on_inconclusive = "fail";
  std::vector<std::string> thresholds, allow_missing, outputs;
  bool under_load = false;
  bool json = false;
};

/// Fills in the report, of which only the rules are set.
void run_gates(const GateArguments& arguments, GateReport& report);

}  // namespace tftune::app
