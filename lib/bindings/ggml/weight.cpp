#include "bindings/ggml/weight.hpp"

#include <sys/mman.h>

#include <cinttypes>
#include <fstream>

namespace tftune::ggml {
namespace {

/// llama.cpp maps a model's whole file, and would keep it in the process beside the packed copy. This takes the pages
/// of the mapping around `address` out of the process, if it is such a read-only view of a file. They stay in the page
/// cache, and come back when they are read.
void release_mapped_file(const std::byte* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0, end = 0;
    char access[5] = "";
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s", &begin, &end, access);
    if (end <= wanted) continue;
    if (begin <= wanted && std::string_view(access) == "r--s")
      madvise(const_cast<std::byte*>(address) - (wanted - begin), end - begin, MADV_DONTNEED);
    return;
  }
}

}  // namespace

std::optional<WeightsDescription> describe_weights(const Host& host, const Tensor& tensor) {
  const WeightFormat* const format = host.format_of(tensor.type);
  if (format == nullptr || tensor.extents[3] != 1 || host.bytes(&tensor) == 0 || !host.is_contiguous(&tensor))
    return std::nullopt;
  return WeightsDescription{std::string(format->name), tensor.extents[1], tensor.extents[0], tensor.extents[2]};
}

void Weight::pack(const Context& context, const std::byte* data, const WeightsDescription& description) {
  release_mapped_file(data);
  packed_.emplace(context, std::span(data, plain_.size()), description, storage_);
  plain_valid_ = false;
  release_mapped_file(data);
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
