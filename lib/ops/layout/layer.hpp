// A layer is the op of a network whose layout is in question: its key in a profile, its extents, and its layouts.
#pragma once

#include "ops/layout/orders.hpp"
#include "ops/list.hpp"

namespace tftune {

/// Not yet canonical, and so not yet checked.
Problem layer_problem(const LayerDescription& layer);

/// Checks a problem that has the spec's defaults, fills in its other attributes, and drops those that its op lacks.
void normalize_layer(Problem& problem);

/// For a canonical problem. The functions below take only what this returns.
LayerDescription layer_of(const Problem& problem);

/// Attention's input holds Q, K and V side by side along F.
std::vector<int64_t> input_dims(const LayerDescription& layer);
std::vector<int64_t> output_dims(const LayerDescription& layer);

inline int64_t padding_of(const LayerDescription& layer) { return layer.padded ? (layer.kernel - 1) / 2 : 0; }

/// Every layout that the layer's tensors can have on this CPU, whether or not there is a kernel for it.
std::vector<std::string> layouts_for(const CpuInfo& cpu, const LayerDescription& layer);

/// How the input lies when the layer runs in `layout`. A blocked convolution reads fewer channels than a group, such as
/// an image's three, as NCHW.
std::string input_layout(const LayerDescription& layer, const std::string& layout);

/// What libraries commonly do without measuring. It answers for GPUs, and LayoutChoice::speeds are relative to it.
std::string layout_by_rule(const LayerDescription& layer, bool matrix_units);

/// What a CPU gets without an entry: the layout that lost least in the measurements of docs/results.md.
std::string default_layout(const CpuInfo& cpu, const LayerDescription& layer, bool allow_blocked);

}  // namespace tftune
