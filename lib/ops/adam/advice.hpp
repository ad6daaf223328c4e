// What the machine's caches and the profile's measurements say about a step on the CPU.
#pragma once

#include "tftune/context.hpp"

namespace tftune {

/// The innermost cache level that holds the working set in the part that the config's threads can use; 0 if none.
int adam_cache_level(const CpuInfo& cpu, const Problem& problem, const Config& config);

/// Sentences in lower case, the first of them about the working set.
std::vector<std::string> adam_advice(const Context& context, const Choice& choice);

}  // namespace tftune
