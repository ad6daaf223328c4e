// The trials of the indexing ops. Each is a look-up of whole rows: in a table of `rows` by `width`, or for the dynamic
// ops in the left or right half of a table twice as wide.
#pragma once

#include "tune/measure/trial.hpp"

namespace tftune {

double indexing_footprint_bytes(const CpuInfo& cpu, const Problem& problem);

std::unique_ptr<Trial> open_indexing_trial(const Context& context, const Problem& problem);

}  // namespace tftune
