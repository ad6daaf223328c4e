// The problems that running or training a model poses.
#pragma once

#include "ops/matmul/op.hpp"
#include "tune/workload/model.hpp"
#include "tune/workload/selection.hpp"

namespace tftune {

/// Inference runs the output head on one position for each sequence, so a larger batch is taken for a prompt.
constexpr int64_t largest_head_batch = 16;

/// Whether the plug-in will pack a GGUF's weights for this problem, in a llama.cpp that is built for the CPU and has
/// its default settings. It does so mainly where ggml would repack them.
bool plugin_packs(const CpuInfo& cpu, const Problem& problem, const Format& format);

/// Each linear layer and the attention at each batch size (an expert at its part of it), a group for each size, and the
/// optimizer's step. The problems are not yet canonical, and have no thread budget.
std::vector<Job> model_jobs(const Model& model, const Selection& selection);

}  // namespace tftune
