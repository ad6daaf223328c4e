// The loop nest of an elementwise op over strided tensors, reduced to its fewest axes. CPU and GPU kernels both follow
// it. Operand 0 is the output, and 1 and 2 are the inputs.
#pragma once

#include <array>
#include <optional>

#include "tftune/tensor.hpp"

namespace tftune {

using PerOperand = std::array<int64_t, 3>;

struct Axis {
  int64_t extent = 1;
  PerOperand strides{};
};

/// How an input's elements follow each other while the output is written in order.
enum class Pattern {
  contiguous,  ///< Side by side, as the output's do.
  row,         ///< Side by side, and repeated along an outer axis.
  column,      ///< One for a whole line of the output.
  scalar,      ///< One for all.
  transposed,  ///< Apart, and closer along another axis.
  strided,     ///< Apart along every axis.
};

struct Walk {
  /// The output's fastest first. There is at least one, and the output's strides are positive.
  std::vector<Axis> axes;
  PerOperand origins{};  ///< How far the first element visited lies from its operand's lowest address.
  int inputs = 0;

  int64_t elements() const;

  /// From an operand's lowest address to its highest, in elements.
  int64_t span(int operand) const;

  Pattern pattern(int operand) const;

  /// The axis along which a transposed input is closest, the last input's if both are.
  std::optional<size_t> cross_axis() const;

  /// The same walk with the cross axis, if there is one, in second place.
  Walk with_cross_axis_second() const;
};

/// The layout with its strides filled in. Throws, naming `what`, if it is invalid.
TensorLayout checked_layout(const TensorLayout& layout, std::string_view what);

/// Takes checked layouts. Throws if an input does not broadcast to the output, or if the output's elements overlap.
Walk make_walk(const TensorLayout& out, std::span<const TensorLayout> inputs);

/// Memory, on the host or on a device, that a caller gave for an operand.
struct OperandMemory {
  const char* name;
  uint64_t address;
  int64_t bytes;
};

/// Throws unless each is large enough and aligned, and each input is either the output itself or disjoint from it.
void check_operands(const char* op, const Walk& walk, int element_bytes, std::span<const OperandMemory> operands);

}  // namespace tftune
