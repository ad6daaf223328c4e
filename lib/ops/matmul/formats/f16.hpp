// IEEE half precision.
#pragma once

#include "ops/matmul/families/floats.hpp"

namespace tftune::formats {

inline bool write_f16(const float* weight, uint8_t* block) {
  const uint16_t bits = narrow_to_half(*weight);
  std::memcpy(block, &bits, sizeof bits);
  return std::abs(*weight) < 65520 || !std::isfinite(*weight);
}

inline constexpr Format f16{{"f16", 1, 1, 2, packs}, float_family, f16_encoding, write_f16};

}  // namespace tftune::formats
