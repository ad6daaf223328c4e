// The weights and other constants of a layer that is timed. Kernels get arrays; the reference gets single values.
#pragma once

#include "base/memory.hpp"
#include "ops/layout/layer.hpp"

namespace tftune {

/// All but the weights and the addend have a value for each channel or feature of the output.
enum class LayerParameter { weights, bias, scale, mean, variance, addend };

constexpr float norm_epsilon = 1e-5F;

/// Products in each output of conv2d and matmul.
int64_t fan_in(const LayerDescription& layer);

int64_t parameter_count(const LayerDescription& layer, LayerParameter parameter);

/// Values are scaled to keep a chain's activations near 1. conv2d's weights lie as [output, channel in its group, y,
/// x], matmul's as transpose_b says, and the addend as NCHW or BSF.
float parameter_value(const LayerDescription& layer, LayerParameter parameter, int64_t index);

Buffer parameter_values(const LayerDescription& layer, LayerParameter parameter);

}  // namespace tftune
