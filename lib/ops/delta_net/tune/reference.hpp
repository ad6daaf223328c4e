// The gated delta rule as it is written, in double precision.
#pragma once

#include <vector>

#include "tftune/delta_net.hpp"

namespace tftune {

/// Compares the outputs for one row of one head's state, and says where they are wrong. The sizes and the strides must
/// be filled in. The tolerance suits inputs of about 1, with keys of about that length.
std::optional<std::string> check_delta_row(const DeltaNetDescription& sizes, const DeltaNetArrays& arrays, int64_t row);

}  // namespace tftune
