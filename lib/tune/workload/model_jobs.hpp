// The problems that running or training a model poses.
#pragma once

#include "tune/workload/model.hpp"
#include "tune/workload/selection.hpp"

namespace tftune {

/// Inference runs the output head on one position for each sequence, so a larger batch is taken for a prompt.
constexpr int64_t largest_head_batch = 16;

/// Each linear layer and the attention at each batch size (an expert at its part of it), a group for each size, and the
/// optimizer's step. The problems are not yet canonical, and have no thread budget.
std::vector<Job> model_jobs(const Model& model, const Selection& selection);

}  // namespace tftune
