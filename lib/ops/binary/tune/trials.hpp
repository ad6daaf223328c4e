// Inputs, outputs and checks for a binary problem, on either kind of device.
#pragma once

#include "tune/measure/trial.hpp"

namespace tftune {

/// What one call reads and writes, which is also the memory of one set of operands.
double binary_bytes(const Problem& problem);

std::unique_ptr<Trial> open_binary_trial(const Context& context, const Problem& problem);

}  // namespace tftune
