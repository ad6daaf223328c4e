// One element of a product, weight by weight, for the tuner, the tests and the peers.
#pragma once

#include "ops/matmul/format.hpp"

namespace tftune {

struct ExpectedSum {
  double sum;
  double tolerance;  ///< For fp32 sums of the exact integer results.
};

/// Whether a legal config rounds both operands to bf16. Dot products along rows never do.
bool rounds_to_bf16(const Format& format, bool in_place, const Config& config);

/// x, rounded as ggml rounds it for this format, times the decoded weights. `blocks` is one row of W, as long as x.
ExpectedSum reference_sum(const Format& format, std::span<const float> x, const std::byte* blocks,
                          bool in_bf16 = false);

/// Seeded blocks for W[n,k], with any codes, and scales that keep the weights finite and normal.
std::vector<std::byte> random_blocks(const Format& format, int64_t n, int64_t k);

}  // namespace tftune
