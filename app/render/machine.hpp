// A machine as `detect --json` prints it, and as results files record it.
#pragma once

#include "core/json.hpp"
#include "tftune/machine.hpp"

namespace tftune::app {

Json machine_json(const Machine& machine);

}  // namespace tftune::app
