// The problems that a model's attention poses while its context fills.
#pragma once

#include "tune/workload/model.hpp"
#include "tune/workload/selection.hpp"

namespace tftune {

/// The depth unless the user names one, or the model's own limit is lower.
constexpr int64_t usual_context = 8192;

/// No model is trained for a longer one.
constexpr int64_t max_context = 16 * mebi;

/// A job for each kind of layer on each rung that AttentionPlan::cached looks up, from an empty context to a depth of
/// `context`, which is 0 for the usual one. A pass runs on one rung only, so the rungs share the layer's count.
std::vector<Job> attention_jobs(const ModelAttention& attention, int64_t batch, int64_t context);

/// Takes out the layers whose heads the op refuses, and names them in notes.
void leave_out_unfit_attention(Model& model);

}  // namespace tftune
