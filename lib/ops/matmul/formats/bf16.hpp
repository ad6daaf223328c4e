// The upper half of an fp32.
#pragma once

#include "ops/matmul/families/floats.hpp"

namespace tftune::formats {

inline bool write_bf16(const float* weight, uint8_t* block) {
  const uint16_t bits = float_to_bf16(*weight);
  std::memcpy(block, &bits, sizeof bits);
  return std::isfinite(bf16_to_float(bits)) == std::isfinite(*weight);
}

inline constexpr Format bf16{{"bf16", 30, 1, 2, packs}, float_family, bf16_encoding, write_bf16};

}  // namespace tftune::formats
