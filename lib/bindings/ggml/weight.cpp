#include "bindings/ggml/weight.hpp"

#include "bindings/ggml/pages.hpp"

namespace tftune::ggml {

bool is_matrix_or_stack(const Host& host, const Tensor& tensor) {
  return tensor.extents[3] == 1 && host.bytes(&tensor) > 0 && host.is_contiguous(&tensor);
}

std::optional<WeightsDescription> describe_weights(const Host& host, const Tensor& tensor, bool in_place) {
  const WeightFormat* const format = host.format_of(tensor.type);
  if (format == nullptr || !is_matrix_or_stack(host, tensor)) return std::nullopt;
  return WeightsDescription{std::string(format->name), tensor.extents[1], tensor.extents[0], tensor.extents[2],
                            in_place};
}

void Weight::pack(const Context& context, const std::byte* data, const WeightsDescription& description) {
  const std::span bytes(data, plain_.size());
  packed_.emplace(context, bytes, description, storage_);
  plain_valid_ = false;
  release_mapped_file(bytes);
}

bool Weight::make_readable() {
  const std::scoped_lock lock(mutex_);
  if (!packed_ || plain_valid_) return false;
  packed_->unpack(plain_);
  plain_valid_ = true;
  return true;
}

void Weight::make_writable() {
  make_readable();
  packed_.reset();
}

}  // namespace tftune::ggml
