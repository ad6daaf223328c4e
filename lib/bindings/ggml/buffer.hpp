// The buffer type in which ggml puts the weights that the plug-in packs. A process has one.
#pragma once

#include <functional>

#include "bindings/ggml/weight.hpp"

namespace tftune::ggml {

/// Makes the type, which lives as long as the process, as the arguments must. For each tensor it asks whether the host
/// `locks` this model in memory, and calls `on_packed`.
Words make_buffer_type(const Host& host, const Context& context, ExtraBufferType& extra, std::function<bool()> locks,
                       std::function<void()> on_packed);

/// The weight whose memory the tensor is or views; null if the tensor lies elsewhere.
Weight* weight_of(const Tensor& tensor);

/// Null unless the tensor itself is packed, and is not merely a view of one that is.
const Weights* packed_weights_of(const Tensor& tensor);

}  // namespace tftune::ggml
