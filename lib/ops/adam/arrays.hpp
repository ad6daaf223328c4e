// The arrays of one tensor's step and their types, for the CPU, the GPU and the tuner alike.
#pragma once

#include <array>

#include "problem/op.hpp"
#include "tftune/adam.hpp"

namespace tftune {

/// Places in a list of one tensor's arrays. The last two may be absent.
namespace adam_array {
enum Place : size_t { parameters, gradients, m, v, max_v, copy, count };
constexpr std::array<const char*, count> names{"parameters", "gradients", "m", "v", "max_v", "copy"};
}  // namespace adam_array

template <class Value>
using AdamArrays = std::array<Value, adam_array::count>;

/// The bytes of an element of each array; 0 for an array that the precision lacks.
constexpr AdamArrays<int64_t> adam_widths(AdamPrecision precision) {
  if (precision == AdamPrecision::f32) return {4, 4, 4, 4, 4, 0};
  if (precision == AdamPrecision::bf16) return {2, 2, 2, 2, 2, 0};
  return {4, 2, 4, 4, 4, 2};
}

/// Returns the number of elements. Throws, naming the array, unless each has as many and is aligned to them.
int64_t adam_elements(AdamPrecision precision, const AdamArrays<int64_t>& bytes, const AdamArrays<uint64_t>& addresses);

struct AdamExtent {
  AdamExtent(std::span<const std::byte> array, bool is_written)
      : begin(reinterpret_cast<uintptr_t>(array.data())), end(begin + array.size()), written(is_written) {}
  bool operator==(const AdamExtent&) const = default;

  uintptr_t begin, end;
  bool written;
};

/// Threads step the tensors side by side, so what is written must not overlap anything. This sorts the extents.
bool are_apart(std::span<AdamExtent> extents);

/// What a list of tensors is tuned as.
Problem adam_problem(int64_t elements, int64_t tensors, AdamPrecision precision);
AdamPrecision adam_precision(const Problem& problem);

/// The memory for each element of a problem, without AMSGrad.
inline int64_t adam_element_bytes(const Problem& problem) {
  return 4 * adam_widths(adam_precision(problem))[adam_array::parameters];
}

/// Three arrays are read and written. The gradients are read, and in mixed precision the copy is written.
inline double adam_traffic_bytes(const Problem& problem) { return 1.75 * adam_element_bytes(problem); }

}  // namespace tftune
