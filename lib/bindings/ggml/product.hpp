// Runs ggml's MUL_MAT and MUL_MAT_ID as matmul plans, on ggml's threads.
#pragma once

#include "bindings/ggml/buffer.hpp"

namespace tftune::ggml {

/// Whether the op is a product that matmul can compute once its first source is packed.
bool is_servable(const Host& host, const Tensor& op);

/// These take an op that is servable, and whose first source is packed.
size_t product_scratch_bytes(const Host& host, const Context& context, const Tensor& op, int threads);
void run_product(const Host& host, const Context& context, const Tensor& op, const TeamMember& member);

}  // namespace tftune::ggml
