// Maps a caller's layouts to a profile key and back. Any strides reduce to a few extents and a pattern per input, and
// each key stands for one set of layouts, on which it is tuned.
#pragma once

#include "ops/list.hpp"
#include "problem/walk.hpp"
#include "runtime/plan_cache.hpp"
#include "tftune/binary.hpp"

namespace tftune {

/// In the order of their enums.
std::vector<std::string> binary_function_names();
std::vector<std::string> pattern_names();

/// A description that has been checked.
struct BinaryShape {
  explicit BinaryShape(const BinaryDescription& description);

  std::vector<int64_t> out_shape;
  Walk walk;
  Problem problem;  ///< On the CPU, until the caller says otherwise.
};

inline PlanKey binary_key(std::string_view kind, const BinaryDescription& description, const PlanOptions& options) {
  const auto& [function, dtype, a, b, out] = description;
  return PlanKey(kind, function, dtype, a, b, out, options);
}

/// The layouts that a problem's dims and attributes stand for, each with its strides. Throws for too few dims.
BinaryDescription binary_description(const Problem& problem);

}  // namespace tftune
