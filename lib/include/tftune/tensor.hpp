// How plans are told about tensors: the type of the elements, where each one lies, and the host memory that holds them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
namespace tftune {

enum class DType { f32, f64, i32, i64, u32, u64 };

std::string to_string(DType dtype);

/// The inverse of to_string. Throws, listing the types, for another name.
DType parse_dtype(std::string_view name);

int size_of(DType dtype);

constexpr int max_tensor_rank = 8;

/// The memory that goes with a layout starts at the tensor's lowest address: at its first element, unless a stride is
/// negative.
struct TensorLayout {
  std::vector<int64_t> shape{};    ///< Empty for a scalar.
  std::vector<int64_t> strides{};  ///< In elements, one for each axis. Empty is dense, with the last axis fastest.
};

/// An array, a vector or a span of plain values.
template <class Range>
concept PlainArray = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::is_trivially_copyable_v<std::ranges::range_value_t<Range>>;

/// Host memory that a call reads, seen as bytes.
struct HostInput {
  template <PlainArray Range>
  HostInput(const Range& values) : bytes(std::as_bytes(std::span(values))) {}
  std::span<const std::byte> bytes;
};

/// Host memory that a call writes, seen as bytes.
struct HostOutput {
  HostOutput() = default;
  template <PlainArray Range>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a HostOutput is not a PlainArray
  HostOutput(Range&& values) : bytes(std::as_writable_bytes(std::span(values))) {}
  std::span<std::byte> bytes;
};

}  // namespace tftune
#pragma GCC visibility pop
