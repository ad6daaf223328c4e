#include "bindings/ggml/buffer.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <map>

#include "tftune/threads.hpp"

namespace tftune::ggml {
namespace {

constexpr size_t huge_page_bytes = size_t{2} << 20;

size_t whole_huge_pages(size_t bytes) { return (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes; }

/// ggml's tables hold plain functions, so what these need is global.
struct BufferType {
  const Host& host;
  const Context& context;
  std::function<bool()> locks;
  std::function<void()> on_packed;
  std::vector<void*> words{};
};
BufferType* buffer_type = nullptr;

/// One mapping of two halves. ggml lays its tensors out in the first, and each is packed at the same place in the
/// second.
struct BufferMemory {
  std::byte* base;
  size_t half_bytes;
  void (*ggmls_free)(Words buffer) = nullptr;  ///< In Ollama, this deletes the buffer itself.
  std::list<Weight> weights{};
  bool lock_failed = false;
  size_t cleared_bytes = 0;  ///< Of the second half.
  std::atomic<size_t> writes = 0;
};

BufferMemory& memory_of(Words buffer) { return *static_cast<BufferMemory*>(buffer_type->host.context_of(buffer)); }

/// Fills a table by the names of its slots. The others become null, for which ggml has defaults.
void fill_table(Words object, const Slots& table, const std::map<std::string_view, void*>& functions) {
  std::ranges::transform(
      table, object, [&](std::string_view name) { return functions.contains(name) ? functions.at(name) : nullptr; });
}

template <class Function>
void* slot(Function* function) {
  return reinterpret_cast<void*>(function);
}

size_t allocation_bytes(Words /*type*/, const Tensor* tensor) {
  const auto description = describe_weights(buffer_type->host, *tensor);
  const int64_t packed = description ? Weights::packed_bytes(buffer_type->context, *description) : 0;
  return std::max<size_t>(buffer_type->host.bytes(tensor), packed);
}

int init_tensor(Words buffer, Tensor* tensor) {
  if (tensor->viewed != nullptr) return 0;
  BufferMemory& memory = memory_of(buffer);
  tensor->extra =
      &memory.weights.emplace_back(std::span(tensor->data, buffer_type->host.bytes(tensor)),
                                   std::span(tensor->data + memory.half_bytes, allocation_bytes(nullptr, tensor)));
  return 0;
}

/// Takes whole huge pages, since locking a part of one would break it up.
void lock_packed(BufferMemory& memory, const Tensor& tensor) {
  const size_t offset = tensor.data - memory.base;
  const size_t begin = offset / huge_page_bytes * huge_page_bytes;
  const size_t end = whole_huge_pages(offset + allocation_bytes(nullptr, &tensor));
  if (memory.lock_failed || mlock(memory.base + memory.half_bytes + begin, end - begin) == 0) return;
  memory.lock_failed = true;
  say(fmt::format("cannot lock all the packed weights in memory: {}; raise ulimit -l", std::strerror(errno)));
}

/// Linux clears a huge page on the thread that touches it first, while the others wait. A tensor has only a few, so
/// each thread gets one of those that the next tensors will need.
void clear_pages_ahead(BufferMemory& memory, const Tensor& tensor) {
  const size_t offset = tensor.data - memory.base, needed = offset + allocation_bytes(nullptr, &tensor);
  if (needed <= memory.cleared_bytes) return;
  const int threads = buffer_type->context.threads();
  const size_t begin = std::max(memory.cleared_bytes, offset / huge_page_bytes * huge_page_bytes);
  const size_t end = std::min(memory.half_bytes, std::max(whole_huge_pages(needed), begin + threads * huge_page_bytes));
#pragma omp parallel for num_threads(threads) if (end - begin > huge_page_bytes)
  for (size_t at = begin; at < end; at += huge_page_bytes)
    madvise(memory.base + memory.half_bytes + at, huge_page_bytes, MADV_POPULATE_WRITE);
  memory.cleared_bytes = end;
}

void write_tensor(Words buffer, Tensor* tensor, const std::byte* data, size_t offset, size_t bytes) {
  Weight& weight = *weight_of(*tensor);
  const auto description = describe_weights(buffer_type->host, *tensor);
  if (description && tensor->viewed == nullptr && bytes == buffer_type->host.bytes(tensor)) {
    try {
      clear_pages_ahead(memory_of(buffer), *tensor);
      weight.pack(buffer_type->context, data, *description);
      if (buffer_type->locks()) lock_packed(memory_of(buffer), *tensor);
      return buffer_type->on_packed();
    } catch (const std::exception& error) {
      say(fmt::format("left {} to ggml: {}", tensor->name, error.what()));
    }
  }
  weight.make_writable();
  std::memcpy(tensor->data + offset, data, bytes);
}

/// The threads that packed end with the last tensor, or the host would have more than it asked for. Packing on a
/// passing thread would end them too, but Linux then puts its team on one CPU, where they spin through each other's
/// time.
void set_tensor(Words buffer, Tensor* tensor, const std::byte* data, size_t offset, size_t bytes) {
  write_tensor(buffer, tensor, data, offset, bytes);
  BufferMemory& memory = memory_of(buffer);
  if (++memory.writes >= memory.weights.size()) end_idle_threads();
}

void get_tensor(Words /*buffer*/, const Tensor* tensor, std::byte* data, size_t offset, size_t bytes) {
  weight_of(*tensor)->make_readable();
  std::memcpy(data, tensor->data + offset, bytes);
}

void fill_tensor(Words /*buffer*/, Tensor* tensor, uint8_t value, size_t offset, size_t bytes) {
  weight_of(*tensor)->make_writable();
  std::memset(tensor->data + offset, value, bytes);
}

void clear_buffer(Words buffer, uint8_t value) {
  BufferMemory& memory = memory_of(buffer);
  for (Weight& weight : memory.weights) weight.make_writable();
  std::memset(memory.base, value, memory.half_bytes);
}

void free_buffer(Words buffer) {
  const std::unique_ptr<BufferMemory> memory(&memory_of(buffer));
  munmap(memory->base, 2 * memory->half_bytes);
  if (memory->ggmls_free != nullptr) memory->ggmls_free(buffer);
}

Words new_buffer(Words type, size_t bytes) {
  const size_t half_bytes = whole_huge_pages(bytes);
  void* const mapping =
      mmap(nullptr, 2 * half_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* const memory = new BufferMemory{static_cast<std::byte*>(mapping), half_bytes};
  madvise(memory->base + half_bytes, half_bytes, MADV_HUGEPAGE);

  // Only ggml can make a buffer that ggml can delete, so one of its own is taken over.
  const Host& host = buffer_type->host;
  Words buffer = host.buffer_over(mapping, bytes);
  memory->ggmls_free = reinterpret_cast<void (*)(Words)>(buffer[0]);
  fill_table(buffer, host.abi->buffer,
             {{"free_buffer", slot(free_buffer)},
              {"get_base", slot(+[](Words own) { return memory_of(own).base; })},
              {"init_tensor", slot(init_tensor)},
              {"memset_tensor", slot(fill_tensor)},
              {"set_tensor", slot(set_tensor)},
              {"get_tensor", slot(get_tensor)},
              {"clear", slot(clear_buffer)}});
  host.type_of(buffer) = type;
  host.context_of(buffer) = memory;
  return buffer;
}

}  // namespace

Words make_buffer_type(const Host& host, const Context& context, ExtraBufferType& extra, std::function<bool()> locks,
                       std::function<void()> on_packed) {
  buffer_type = new BufferType{host, context, std::move(locks), std::move(on_packed)};
  std::vector<void*>& words = buffer_type->words;
  words.resize(host.abi->buffer_type.size());
  fill_table(words.data(), host.abi->buffer_type,
             {{"get_name", slot(+[](Words /*type*/) { return "CPU_TFTUNE"; })},
              {"alloc_buffer", slot(new_buffer)},
              {"get_alignment", slot(+[](Words /*type*/) { return size_t{64}; })},
              {"get_alloc_size", slot(allocation_bytes)}});
  words.insert(words.end(), {host.cpu_device, &extra, nullptr});  // Ollama has a flag after the context.
  return words.data();
}

Weight* weight_of(const Tensor& tensor) {
  const Tensor& owner = owner_of(tensor);
  const bool ours = owner.buffer != nullptr && buffer_type->host.type_of(owner.buffer) == buffer_type->words.data();
  return ours ? static_cast<Weight*>(owner.extra) : nullptr;
}

const Weights* packed_weights_of(const Tensor& tensor) {
  const Weight* const weight = tensor.viewed == nullptr ? weight_of(tensor) : nullptr;
  return weight != nullptr ? weight->packed() : nullptr;
}

}  // namespace tftune::ggml
