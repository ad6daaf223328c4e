// A gate's result for a terminal.
#pragma once

#include "render/gate.hpp"

namespace tftune::app {

/// No line is longer than `width`, if that leaves room for the figures.
std::string gate_text(const GateReport& report, size_t width);

}  // namespace tftune::app
