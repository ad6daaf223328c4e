// Problems as tables and the gate name them.
#pragma once

#include "tftune/problem.hpp"

namespace tftune {

/// Shape, attributes and what else sets a problem apart from its op's plainest form.
std::string short_name(const Problem& problem);

/// The thread budget, or the GPU.
std::string place_of(const Problem& problem);

}  // namespace tftune
