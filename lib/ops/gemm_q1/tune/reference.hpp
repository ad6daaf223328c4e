// Q1_0 times a vector as the format and ggml define it, weight by weight, for the tuner, the tests and the peers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tftune {

struct Q1Expected {
  double sum;
  double tolerance;  ///< For fp32 sums of the exact integer results.
};

/// `blocks` is one row of W, as long as x.
Q1Expected q1_reference(std::span<const float> x, const std::byte* blocks);

/// Seeded blocks for W[n,k], with scales from 1/128 to 1/32.
std::vector<std::byte> random_q1_blocks(int64_t n, int64_t k);

}  // namespace tftune
