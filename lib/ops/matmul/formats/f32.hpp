// IEEE single precision, as the routers of mixtures of experts have.
#pragma once

#include "ops/matmul/families/floats.hpp"

namespace tftune::formats {

inline bool write_f32(const float* weight, uint8_t* block) {
  std::memcpy(block, weight, sizeof(float));
  return true;
}

inline constexpr Format f32{{"f32", 0, 1, 4}, float_family, f32_encoding, write_f32};

}  // namespace tftune::formats
