// Runs a layer in a layout, on tftune's own kernels where it has them and else on oneDNN's.
#pragma once

#include "ops/layout/layer.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {

/// Holds its weights and scratch, so one thread at a time may call it.
using LayerCall = std::function<void(const float* in, float* out)>;

/// Nothing if the layer can be timed in this layout.
std::optional<std::string> why_no_kernel(const LayerDescription& layer, const std::string& layout);

/// The layouts that apply and can be timed.
std::vector<std::string> timeable_layouts(const CpuInfo& cpu, const LayerDescription& layer);

/// Throws ErrorKind::unavailable if there is no kernel.
LayerCall make_layer(const Context& context, const LayerDescription& layer, const std::string& layout, int threads);

/// "tftune", oneDNN with its version, or both.
std::vector<std::string> kernel_makers(const LayerDescription& layer);

Work layer_work(const LayerDescription& layer);

/// An upper bound on the memory that the LayerCalls for all layouts hold together.
double layer_state_bytes(const LayerDescription& layer);

}  // namespace tftune
