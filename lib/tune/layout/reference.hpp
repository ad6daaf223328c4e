// What each layer must compute, one element at a time in double precision.
#pragma once

#include "tune/layout/layer_kernels.hpp"

namespace tftune {

/// Where the element that has this index in NCHW or BSF lies in another layout.
int64_t place_in_layout(const std::string& layout, const std::vector<int64_t>& dims, int64_t index);

/// Runs `call` on a poisoned output, and says which element is wrong, if one is. Large outputs are sampled.
std::optional<std::string> check_layer(const LayerDescription& layer, const std::string& layout, const LayerCall& call,
                                       const float* in, float* out);

}  // namespace tftune
