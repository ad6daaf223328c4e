// What a problem of matmul says about its weights.
#pragma once

#include "ops/matmul/formats.hpp"
#include "problem/op.hpp"

namespace tftune {

/// The problem is canonical.
inline const Format& format_of(const Problem& problem) { return require_format(problem.attributes.at("weights")); }

}  // namespace tftune
