// The scale by which a block of activations is rounded to int8.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace tftune {

struct ActivationScale {
  float scale;
  float inverse;
};

/// From the bits of the block's largest magnitude. A NaN scale makes the whole row of Y NaN.
inline ActivationScale activation_scale(uint32_t largest_bits) {
  const auto largest = std::bit_cast<float>(largest_bits);
  if (!(largest < INFINITY)) return {NAN, 0};
  if (largest < 0x1p-119F) return {0, 0};  // Its inverse would overflow.
  return {largest / 127, 127 / largest};
}

}  // namespace tftune
