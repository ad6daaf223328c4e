// What the four indexing ops have in common: windows of a table, placed by indices, that go to or come from `slices`
// (a gather's output, a scatter's updates). The dynamic slices have a single window.
#pragma once

#include "tftune/indexing.hpp"

namespace tftune {

/// A description that has passed StableHLO's constraints. Every layout has its strides.
struct Windows {
  DType dtype = DType::f32;
  DType index_dtype = DType::i64;
  TensorLayout table{};  ///< A gather's operand; a scatter's output.
  TensorLayout indices{};
  TensorLayout slices{};
  std::vector<int64_t> window_dims{};  ///< Of `slices`; its other axes are those of `indices`.
  std::vector<int64_t> collapsed_dims{};
  std::vector<int64_t> table_batching_dims{};
  std::vector<int64_t> indices_batching_dims{};
  std::vector<int64_t> index_map{};
  int64_t index_vector_dim = 0;
  bool clamp = true;
  std::optional<Combiner> combiner{};  ///< Unset: from the table to the slices.

  /// The table's axes that a window extends along, one for each of `window_dims`.
  std::vector<int64_t> table_window_dims() const;

  /// The axes of `indices` other than the index vector's.
  std::vector<int64_t> batch_dims() const;
};

/// Each throws, naming the attribute, for a description that is not valid.
Windows windows_of(const GatherDescription& description);
Windows windows_of(const ScatterDescription& description);
Windows windows_of(const DynamicSliceDescription& description);
Windows windows_of(const DynamicUpdateSliceDescription& description);

}  // namespace tftune
