// The kernels that tftune lacks, from oneDNN 2.6 or 3. For attention, only one sequence's softmax.
#pragma once

#include "tune/layout/layer_kernels.hpp"

namespace tftune {

/// With the version of the library that is loaded.
std::string onednn_name();

/// A reference implementation does not count: it says nothing about the layout, and can be a thousand times slower.
std::optional<std::string> why_no_onednn_kernel(const LayerDescription& layer, const std::string& layout);

/// For a layout that has a kernel.
LayerCall onednn_layer(const LayerDescription& layer, const std::string& layout, int threads);

}  // namespace tftune
