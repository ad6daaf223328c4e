// A network's layout plan, as `layout` prints it.
#pragma once

#include "tune/layout/planner.hpp"

namespace tftune::app {

std::string network_plan_text(const Network& network, const NetworkPlan& plan);
Json network_plan_json(const Network& network, const NetworkPlan& plan);

}  // namespace tftune::app
