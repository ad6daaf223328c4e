// A gate's result for a terminal and as JSON.
#pragma once

#include "base/json.hpp"
#include "tune/gate/gate.hpp"

namespace tftune::app {

struct GateReport {
  std::string mode;  ///< "exe", "profile", "results" or "cmd".
  std::string baseline;
  std::string candidate;
  double threshold = 0;
  double seconds = 0;
  Machine machine{};
  GateResult result{};
};

/// "+12.3%" for a ratio of 1.123.
std::string format_change(double ratio);

/// Baseline time, candidate time, change and its interval; all empty if the finding has no ratio.
std::array<std::string, 4> measured_cells(const Finding& finding);

/// Says so if any verdict rests on a disturbed machine; else empty.
std::string gate_warning(const GateReport& report);

/// The verdict and its reason in one sentence or two. It holds no text from the user.
std::string gate_summary(const GateReport& report);

std::string gate_text(const GateReport& report);
Json gate_json(const GateReport& report);

}  // namespace tftune::app
