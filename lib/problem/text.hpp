// Problems and their parts as text for people.
#pragma once

#include "base/text.hpp"
#include "tftune/problem.hpp"

namespace tftune {

std::string format_shape(const Shape& shape);
std::string to_string(CacheState cache);
std::string to_string(const Config::mapped_type& value);

/// A problem's name in tables and in the gate: its op, its shape, and whatever differs from the op's defaults.
std::string short_name(const Problem& problem);

/// The thread budget, or the GPU.
std::string place_of(const Problem& problem);

}  // namespace tftune
