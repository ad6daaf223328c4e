// From the caller's description and arrays to a call that the kernels can trust.
#pragma once

#include "ops/attention/op.hpp"

namespace tftune {

/// The problem need not be valid.
Problem attention_problem(const AttentionDescription& description);

/// The sizes, types and blocks that all of a plan's calls share. `choice` is for the description's problem.
AttentionCall attention_outline(const AttentionDescription& description, const Choice& choice);

/// The outline with these arrays, but without scratch. Throws unless the kernels would stay within them.
AttentionCall checked_call(AttentionCall outline, const AttentionDescription& description,
                           const AttentionArrays& arrays);

}  // namespace tftune
