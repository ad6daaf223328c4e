// IEEE half precision.
#pragma once

#include "ops/matmul/format.hpp"

namespace tftune::formats {

inline bool write_f16(const float* weight, uint8_t* block) {
  return write_half(*weight, block) || !std::isfinite(*weight);
}

inline constexpr Format f16{{"f16", 1, 1, 2}, {.family = Family::f16, .bits = 16}, nullptr, write_f16};

}  // namespace tftune::formats
