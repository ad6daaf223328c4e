#include "tune/layout/parameters.hpp"

#include <cmath>

#include "tune/measure/trial.hpp"

namespace tftune {
namespace {

std::pair<float, float> parameter_range(const LayerDescription& layer, LayerParameter parameter) {
  if (parameter == LayerParameter::scale || parameter == LayerParameter::variance) return {0.8F, 1.2F};
  const float bound = parameter == LayerParameter::weights ? std::sqrt(3.0F / fan_in(layer)) : 0.25F;
  return {-bound, bound};
}

uint32_t parameter_seed(LayerParameter parameter) { return 10 + static_cast<uint32_t>(parameter); }

}  // namespace

int64_t fan_in(const LayerDescription& layer) {
  if (layer.op == LayerKind::matmul) return layer.dims[layer.transpose_a ? 1 : 2];
  return layer.dims[1] / layer.groups * layer.kernel * layer.kernel;
}

int64_t parameter_count(const LayerDescription& layer, LayerParameter parameter) {
  if (parameter == LayerParameter::weights) return layer.outputs * fan_in(layer);
  if (parameter == LayerParameter::addend) return layer.function == "add" ? checked_elements(layer.dims, "dims") : 0;
  return output_dims(layer)[layer.dims.size() == 4 ? 1 : 2];
}

float parameter_value(const LayerDescription& layer, LayerParameter parameter, int64_t index) {
  const auto [low, high] = parameter_range(layer, parameter);
  return random_value(index, parameter_seed(parameter), low, high);
}

Buffer parameter_values(const LayerDescription& layer, LayerParameter parameter) {
  const auto [low, high] = parameter_range(layer, parameter);
  Buffer values(4 * parameter_count(layer, parameter));
  fill_random(elements_of<float>(values), parameter_seed(parameter), low, high);
  return values;
}

}  // namespace tftune
