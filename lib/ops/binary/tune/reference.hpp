// What binary must give, worked out one element at a time in wider types. It shares no code with any kernel.
// Elements travel as bits, in the low bytes of a word.
#pragma once

#include "tftune/binary.hpp"

namespace tftune {

/// Says what is wrong with `got` as function(a, b); nothing if it is within the documented accuracy.
/// `to_nearest` is false for a GPU that does not promise how it rounds.
std::optional<std::string> binary_fault(BinaryFunction function, DType dtype, uint64_t a, uint64_t b, uint64_t got,
                                        bool to_nearest = true);

/// Where element `index` of a dense tensor of `shape` lies in the memory of `layout`, which has strides and
/// broadcasts to `shape`.
int64_t element_offset(const TensorLayout& layout, std::span<const int64_t> shape, int64_t index);

/// The elements from a layout's lowest address to its highest. It has strides.
int64_t layout_span(const TensorLayout& layout);

}  // namespace tftune
