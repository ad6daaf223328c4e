// One tensor in a buffer of the plug-in's. It is held packed, or as ggml stores it ("plain"), or both.
//
// The tensor's own data pointer leads to the place for its plain bytes, which takes no memory until it is written. Any
// op that the plug-in does not serve can therefore still be run by ggml: the weights are first unpacked to that place.
#pragma once

#include <mutex>
#include <optional>

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

/// The tensor itself, or the one that it views.
inline const Tensor& owner_of(const Tensor& tensor) { return tensor.viewed != nullptr ? *tensor.viewed : tensor; }

/// Null if there is none yet.
inline Words buffer_of(const Tensor& tensor) { return owner_of(tensor).buffer; }

/// Whether it has a shape and strides that matmul's weights can have.
bool is_matrix_or_stack(const Host& host, const Tensor& tensor);

/// How matmul would hold the tensor; nothing if it cannot.
std::optional<WeightsDescription> describe_weights(const Host& host, const Tensor& tensor, bool in_place = false);

class Weight {
 public:
  Weight(std::span<std::byte> plain, std::span<std::byte> storage) : plain_(plain), storage_(storage) {}

  /// Replaces the contents. No graph may be using the tensor.
  void pack(const Context& context, const std::byte* data, const WeightsDescription& description);

  /// Null unless the tensor is packed.
  const Weights* packed() const { return packed_ ? &*packed_ : nullptr; }

  /// Makes the plain bytes valid, also while other threads multiply by the packed ones. True if it had to unpack.
  bool make_readable();

  /// As make_readable(), and drops the packed weights, which a write would leave out of date.
  void make_writable();

 private:
  std::span<std::byte> plain_, storage_;
  std::optional<Weights> packed_;
  bool plain_valid_ = true;
  std::mutex mutex_;
};

}  // namespace tftune::ggml
