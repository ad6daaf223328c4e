// Aligned memory for packed operands, optimizer state and scratch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <utility>

namespace tftune {

constexpr int64_t cache_line_bytes = 64;

/// Uninitialised memory, aligned to a cache line. Large blocks ask for huge pages, which spares the TLB and makes
/// a block's place in a physically indexed cache predictable.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    owned_ = std::move(other.owned_);
    data_ = std::exchange(other.data_, nullptr);
    bytes_ = std::exchange(other.bytes_, 0);
    return *this;
  }
  /// Throws ErrorKind::out_of_memory.
  explicit Buffer(int64_t bytes);
  /// Memory that another owns, and that outlives this object.
  explicit Buffer(std::span<std::byte> borrowed) : data_(borrowed.data()), bytes_(std::ssize(borrowed)) {}

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  int64_t bytes() const { return bytes_; }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> owned_;
  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

/// Each thread of a team zeroes its share, so that on a NUMA machine the pages lie where they will be used.
void zero(const Buffer& buffer, int threads);

template <class Value>
Value read_bytes(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  const std::less<> before;
  return !one.empty() && !other.empty() && before(one.data(), other.data() + other.size()) &&
         before(other.data(), one.data() + one.size());
}

/// The calling thread's scratch, valid until its next call of this function. It only ever grows, so steady state
/// allocates nothing.
std::byte* thread_scratch(int64_t bytes);

}  // namespace tftune
