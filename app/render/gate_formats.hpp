// A gate's result in the formats that CI systems and other benchmark tools read.
#pragma once

#include "render/gate.hpp"

namespace tftune::app {

struct GateFormat {
  std::string name;
  std::function<std::string(const GateReport&)> render;
};

const std::vector<GateFormat>& gate_formats();

}  // namespace tftune::app
