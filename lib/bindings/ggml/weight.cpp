#include "bindings/ggml/weight.hpp"

#include <future>

#include "bindings/ggml/pages.hpp"

namespace tftune::ggml {
namespace {

/// GNU OpenMP keeps a team for as long as the thread that started it lives. The host's thread would be left with more
/// threads than it asked for.
template <class Work>
void on_own_thread(const Work& work) {
  std::async(std::launch::async, work).get();
}

}  // namespace

std::optional<WeightsDescription> describe_weights(const Host& host, const Tensor& tensor) {
  const WeightFormat* const format = host.format_of(tensor.type);
  if (format == nullptr || tensor.extents[3] != 1 || host.bytes(&tensor) == 0 || !host.is_contiguous(&tensor))
    return std::nullopt;
  return WeightsDescription{std::string(format->name), tensor.extents[1], tensor.extents[0], tensor.extents[2]};
}

void Weight::pack(const Context& context, const std::byte* data, const WeightsDescription& description) {
  const std::span bytes(data, plain_.size());
  release_mapped_file(bytes);
  on_own_thread([&] { packed_.emplace(context, bytes, description, storage_); });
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
