// A gate's result for a terminal, for CI systems and for other benchmark tools, and the words that these share.
#pragma once

#include "base/json.hpp"
#include "gate/request.hpp"

namespace tftune::app {

/// "+12.3%" for a ratio of 1.123.
std::string format_change(double ratio);

/// Baseline time, candidate time, change and its interval; all empty if the finding has no ratio.
std::array<std::string, 4> measured_cells(const Finding& finding);

/// As to_string, but "faster" or "smaller" for a certain gain.
std::string shown_verdict(const Finding& finding);

/// The note, with why the sides took turns, and a threshold of the benchmark's own.
std::string shown_note(const Finding& finding, const GateReport& report);

/// "+1.20 ms (3.10 ms to 4.30 ms)".
std::string shown_growth(const GrownFunction& function);

/// Failures first, then what else holds up a pass. Within a verdict, the largest change comes first.
std::vector<const Finding*> by_concern(const GateResult& result);

/// One of the report's net effects, in a sentence.
std::string net_effect_line(const Finding& net);

/// Says so if any verdict rests on a disturbed machine; else empty.
std::string gate_warning(const GateReport& report);

/// The verdict and its reason in one sentence or two. It holds no text from the user.
std::string gate_summary(const GateReport& report);

Json gate_json(const GateReport& report);

/// No line is longer than `width`, if that leaves room for the figures.
std::string gate_text(const GateReport& report, size_t width);

struct GateFormat {
  std::string name;
  std::function<std::string(const GateReport&)> render;
};

/// Those of --out.
const std::vector<GateFormat>& gate_formats();

}  // namespace tftune::app
