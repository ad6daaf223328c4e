// What the Ops of the matrix products share: dimensions, knobs, checks and thresholds.
#pragma once

#include "problem/op.hpp"

namespace tftune {

/// Checks mc, nc, kc and split.
std::optional<std::string> check_blocking(const Config& config, int64_t k_granule);

std::vector<DimensionSpec> product_dimensions();
std::vector<KnobSpec> product_knobs(std::string microkernel_meaning);

/// Refuses a product with an operand of more than max_elements.
void check_product_size(const Problem& problem);

/// The sizes at which thresholds are quoted: k for a GEMV, and both n and k for a small GEMM.
constexpr int64_t ladder_k = 1024;
constexpr int64_t ladder_n = 128;

using Attributes = decltype(Problem::attributes);

/// The lines of Op::describe for a product: block sizes and where threads begin to pay, for a problem with the `usual`
/// attribute; and for one with `gemv`'s, the batch m from which the chosen microkernel is `tiled`.
std::vector<std::string> describe_product(const Attributes& usual, const Attributes& gemv, const Chooser& choose,
                                          bool (*tiled)(int64_t m, const std::string& microkernel));

}  // namespace tftune
