#include "ops/indexing/windows.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "problem/walk.hpp"

namespace tftune {
namespace {

using Dims = std::vector<int64_t>;

/// What an op's user calls the lists of a Windows.
struct DimsNames {
  const char* window;
  const char* collapsed;
  const char* table_batching;
  const char* indices_batching;
  const char* index_map;
};

constexpr DimsNames gather_names{"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                                 "start_indices_batching_dims", "start_index_map"};
constexpr DimsNames scatter_names{"update_window_dims", "inserted_window_dims", "input_batching_dims",
                                  "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};

std::string listed(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

bool has_dim(const Dims& dims, int64_t dim) { return std::ranges::find(dims, dim) != dims.end(); }

Dims all_dims(size_t rank) {
  Dims dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

void require_axes(const char* name, const Dims& dims, const char* tensor, size_t rank) {
  for (auto dim = dims.begin(); dim != dims.end(); ++dim) {
    if (*dim < 0 || *dim >= static_cast<int64_t>(rank)) {
      reject("{} must name axes of {}, whose rank is {}; got {}", name, tensor, rank, *dim);
    }
    if (std::find(dims.begin(), dim, *dim) != dim) reject("{} names axis {} twice", name, *dim);
  }
}

void require_disjoint(const char* name, const Dims& dims, const char* other_name, const Dims& others) {
  const auto both = std::ranges::find_first_of(dims, others);
  if (both != dims.end()) reject("{} and {} must not both name axis {}", name, other_name, *both);
}

void require_types(DType dtype, DType index_dtype) {
  to_string(dtype);
  if (to_string(index_dtype).starts_with('f')) {
    reject("index_dtype must be an integer type; got {}", to_string(index_dtype));
  }
}

/// All that does not depend on the extents of `slices`. Returns their rank.
size_t check_dims(const Windows& windows, const DimsNames& names) {
  require_types(windows.dtype, windows.index_dtype);
  const Dims& table = windows.table.shape;
  const Dims& indices = windows.indices.shape;
  const int64_t vector_dim = windows.index_vector_dim;
  if (vector_dim < 0 || vector_dim > std::ssize(indices)) {
    reject("index_vector_dim must be from 0 to the rank of indices, {}; got {}", indices.size(), vector_dim);
  }
  require_axes(names.collapsed, windows.collapsed_dims, "operand", table.size());
  require_axes(names.table_batching, windows.table_batching_dims, "operand", table.size());
  require_axes(names.indices_batching, windows.indices_batching_dims, "indices", indices.size());
  require_axes(names.index_map, windows.index_map, "operand", table.size());
  require_disjoint(names.collapsed, windows.collapsed_dims, names.table_batching, windows.table_batching_dims);
  require_disjoint(names.index_map, windows.index_map, names.table_batching, windows.table_batching_dims);
  require_disjoint(names.indices_batching, windows.indices_batching_dims, "index_vector_dim", {vector_dim});
  const int64_t vector_size = vector_dim < std::ssize(indices) ? indices[vector_dim] : 1;
  if (std::ssize(windows.index_map) != vector_size) {
    reject(
        "{} must have an axis for each of the {} values of an index vector (indices {}, index_vector_dim {}); got {}",
        names.index_map, vector_size, listed(indices), vector_dim, listed(windows.index_map));
  }
  Dims table_batch;
  Dims indices_batch;
  for (const int64_t dim : windows.table_batching_dims) table_batch.push_back(table[dim]);
  for (const int64_t dim : windows.indices_batching_dims) indices_batch.push_back(indices[dim]);
  if (table_batch != indices_batch) {
    reject("{} and {} must pair axes of equal extents; got the extents {} and {}", names.table_batching,
           names.indices_batching, listed(table_batch), listed(indices_batch));
  }
  const size_t window_rank = windows.table_window_dims().size();
  if (windows.window_dims.size() != window_rank) {
    reject("{} must have an axis for each of the operand's {} that are not in {} or {}; got {}", names.window,
           window_rank, names.collapsed, names.table_batching, windows.window_dims.size());
  }
  const size_t rank = window_rank + windows.batch_dims().size();
  require_axes(names.window, windows.window_dims, windows.combiner ? "updates" : "out", rank);
  if (!std::ranges::is_sorted(windows.window_dims)) {
    reject("{} must ascend; got {}", names.window, listed(windows.window_dims));
  }
  return rank;
}

/// The shape of slices whose windows have these extents, one for each of `window_dims`.
Dims slices_shape(const Windows& windows, const Dims& window) {
  Dims shape;
  for (const int64_t dim : windows.batch_dims()) shape.push_back(windows.indices.shape[dim]);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    shape.insert(shape.begin() + windows.window_dims[axis], window[axis]);
  }
  return shape;
}

void require_within(const char* name, const Dims& sizes, const Dims& table) {
  if (!std::ranges::equal(sizes, table, [](int64_t size, int64_t extent) { return size >= 0 && size <= extent; })) {
    reject("{} must have an extent from 0 to the operand's for each axis of {}; got {}", name, listed(table),
           listed(sizes));
  }
}

/// The layout that the caller gave for an output, or else the usual one.
TensorLayout output_layout(const std::optional<TensorLayout>& given, const TensorLayout& usual) {
  TensorLayout out = checked_layout(given.value_or(usual), "out");
  if (out.shape != usual.shape) reject("out must have the shape {}; got {}", listed(usual.shape), listed(out.shape));
  make_walk(out, {});  // Throws if its elements overlap.
  return out;
}

/// One window, with a start for each axis.
Windows single_window(DType dtype, DType index_dtype, const TensorLayout& table) {
  require_types(dtype, index_dtype);
  const size_t rank = table.shape.size();
  return {.dtype = dtype,
          .index_dtype = index_dtype,
          .table = table,
          .indices = {{static_cast<int64_t>(rank)}, {1}},
          .window_dims = all_dims(rank),
          .index_map = all_dims(rank)};
}

}  // namespace

Dims Windows::table_window_dims() const {
  Dims dims = all_dims(table.shape.size());
  std::erase_if(dims, [&](int64_t dim) { return has_dim(collapsed_dims, dim) || has_dim(table_batching_dims, dim); });
  return dims;
}

Dims Windows::batch_dims() const {
  Dims dims = all_dims(indices.shape.size());
  std::erase(dims, index_vector_dim);
  return dims;
}

Windows windows_of(const GatherDescription& description) {
  Windows windows{.dtype = description.dtype,
                  .index_dtype = description.index_dtype,
                  .table = checked_layout(description.operand, "operand"),
                  .indices = checked_layout(description.indices, "indices"),
                  .window_dims = description.offset_dims,
                  .collapsed_dims = description.collapsed_slice_dims,
                  .table_batching_dims = description.operand_batching_dims,
                  .indices_batching_dims = description.start_indices_batching_dims,
                  .index_map = description.start_index_map,
                  .index_vector_dim = description.index_vector_dim};
  check_dims(windows, gather_names);
  const Dims& sizes = description.slice_sizes;
  require_within("slice_sizes", sizes, windows.table.shape);
  const Dims along = windows.table_window_dims();
  Dims window;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (has_dim(along, dim)) {
      window.push_back(sizes[dim]);
    } else if (sizes[dim] > 1) {
      reject("slice_sizes must be at most 1 on the collapsed or batching axis {}; got {}", dim, listed(sizes));
    }
  }
  windows.slices = output_layout(description.out, {slices_shape(windows, window)});
  if (has_dim(windows.table.shape, 0) && !has_dim(windows.slices.shape, 0)) {
    reject("the operand {} has no elements to fill out {}", listed(windows.table.shape), listed(windows.slices.shape));
  }
  return windows;
}

Windows windows_of(const ScatterDescription& description) {
  to_string(description.combiner);
  Windows windows{.dtype = description.dtype,
                  .index_dtype = description.index_dtype,
                  .table = output_layout(description.out, checked_layout(description.operand, "operand")),
                  .indices = checked_layout(description.indices, "indices"),
                  .slices = checked_layout(description.updates, "updates"),
                  .window_dims = description.update_window_dims,
                  .collapsed_dims = description.inserted_window_dims,
                  .table_batching_dims = description.input_batching_dims,
                  .indices_batching_dims = description.scatter_indices_batching_dims,
                  .index_map = description.scatter_dims_to_operand_dims,
                  .index_vector_dim = description.index_vector_dim,
                  .clamp = description.clamp,
                  .combiner = description.combiner};
  const Dims& updates = windows.slices.shape;
  if (const size_t rank = check_dims(windows, scatter_names); updates.size() != rank) {
    reject("updates must have {} axes, those of the window and of the indices; got {}", rank, listed(updates));
  }
  Dims window;
  Dims largest;
  for (const int64_t dim : windows.window_dims) window.push_back(updates[dim]);
  for (const int64_t dim : windows.table_window_dims()) largest.push_back(windows.table.shape[dim]);
  require_within("the window of updates", window, largest);
  if (const Dims expected = slices_shape(windows, window); updates != expected) {
    reject("updates must have the shape {} to go with indices {}; got {}", listed(expected),
           listed(windows.indices.shape), listed(updates));
  }
  return windows;
}

Windows windows_of(const DynamicSliceDescription& description) {
  Windows windows =
      single_window(description.dtype, description.index_dtype, checked_layout(description.operand, "operand"));
  require_within("slice_sizes", description.slice_sizes, windows.table.shape);
  windows.slices = output_layout(description.out, {description.slice_sizes});
  return windows;
}

Windows windows_of(const DynamicUpdateSliceDescription& description) {
  Windows windows = single_window(description.dtype, description.index_dtype,
                                  output_layout(description.out, checked_layout(description.operand, "operand")));
  windows.slices = checked_layout(description.update, "update");
  require_within("update", windows.slices.shape, windows.table.shape);
  windows.combiner = Combiner::replace;
  return windows;
}

}  // namespace tftune
