// Finds the size from which an op's config changes, for Op::describe.
#pragma once

#include "problem/op.hpp"

namespace tftune {

/// The least power of two from which `holds` is true all the way up to `most`, as text. `least` is the lowest answer.
std::string crossover(int64_t least, int64_t most, const std::function<bool(int64_t)>& holds);

/// A line that says from how many elements, the dimension n, the config has more than one thread.
std::string threads_pay_from(const Chooser& choose);

}  // namespace tftune
