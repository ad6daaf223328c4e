#include "ops/indexing/nest.hpp"

namespace tftune {
namespace {

bool is_empty(const TensorLayout& layout) { return std::ranges::count(layout.shape, 0) > 0; }

/// 0 for an axis of extent 1 or an empty tensor, where the caller's stride may be any number.
int64_t stride_bytes(const TensorLayout& layout, int64_t dim, DType dtype) {
  return layout.shape[dim] > 1 && !is_empty(layout) ? layout.strides[dim] * size_of(dtype) : 0;
}

int64_t origin_bytes(const TensorLayout& layout, DType dtype) {
  int64_t bytes = 0;
  for (int64_t dim = 0; dim < std::ssize(layout.shape); ++dim) {
    bytes += (layout.shape[dim] - 1) * std::max<int64_t>(-stride_bytes(layout, dim, dtype), 0);
  }
  return bytes;
}

/// Joins each axis to the one before it where the two step through every operand as one.
void merge_axes(std::vector<NestAxis>& axes, bool ordered) {
  std::vector<NestAxis> merged;
  for (const NestAxis& outer : axes) {
    NestAxis* inner = merged.empty() ? nullptr : &merged.back();
    if (inner != nullptr && inner->bounded_dim < 0 && outer.bounded_dim < 0 &&
        (!ordered || inner->disjoint == outer.disjoint) && inner->table * inner->extent == outer.table &&
        inner->slices * inner->extent == outer.slices && inner->indices * inner->extent == outer.indices) {
      inner->extent *= outer.extent;
    } else {
      merged.push_back(outer);
    }
  }
  axes = std::move(merged);
}

int64_t slices_distance(const NestAxis& axis) { return std::abs(axis.slices); }

/// The axes of the indices in the slices' order, each with its place among the slices' axes.
std::vector<NestAxis> batch_axes(const Windows& windows) {
  std::vector<NestAxis> axes;
  int64_t place = 0;
  for (const int64_t dim : windows.batch_dims()) {
    while (std::ranges::count(windows.window_dims, place) > 0) ++place;
    const auto& paired = windows.indices_batching_dims;
    const size_t pair = std::ranges::find(paired, dim) - paired.begin();
    const bool batching = pair < paired.size();
    axes.push_back(
        {.extent = windows.indices.shape[dim],
         .table = batching ? stride_bytes(windows.table, windows.table_batching_dims[pair], windows.dtype) : 0,
         .slices = stride_bytes(windows.slices, place++, windows.dtype),
         .indices = stride_bytes(windows.indices, dim, windows.index_dtype),
         .disjoint = batching});
  }
  return axes;
}

template <class Index>
int64_t read_index(const std::byte* address) {
  const Index value = *reinterpret_cast<const Index*>(address);
  if constexpr (std::is_same_v<Index, uint64_t>) return static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
  return static_cast<int64_t>(value);
}

/// Runs that start within the same 256 bytes have one owner, so that short ones seldom share a cache line between
/// threads. The hash spreads the first rows of a vocabulary, which are its most frequent, over all of them.
bool owns(RunOwner owner, int64_t line) {
  return ((static_cast<uint64_t>(line) >> 8) * 0x9E3779B97F4A7C15 >> 32) * owner.count >> 32 == owner.index;
}

/// Lists `count` points along the first axis. `plain` is Nest::plain().
template <class Index, bool plain>
Run* list_line(const Nest& nest, const std::byte* vectors, NestPosition position, NestAxis at, int64_t count,
               RunOwner owner, Run* next) {
  // Copies, which the stores to `next` cannot alias.
  const NestAxis step = nest.axes.front();
  const NestAxis along = nest.run;
  const NestStart only = plain ? nest.starts.front() : NestStart();
  const bool clamp = nest.clamp;
  for (; count > 0; --count, at.table += step.table, at.slices += step.slices, at.indices += step.indices) {
    Run run{at.table, at.slices, along.extent};
    bool keep = true;
    const auto move_by = [&](const NestStart& start, int64_t within) {
      const int64_t value = read_index<Index>(vectors + (at.indices + start.offset));
      const int64_t held = std::min(std::max(value, -within), start.last - within);
      keep &= clamp | (held == value);
      run.table += held * start.stride;
    };
    if constexpr (plain) {
      move_by(only, 0);
    } else {
      for (const NestStart& start : nest.starts) move_by(start, start.axis < 0 ? 0 : position[start.axis]);
      ++position[0];
    }
    if (owner.count > 1) keep &= owns(owner, run.table);
    if (!plain && nest.run_start) {
      const NestStart& start = *nest.run_start;
      const int64_t value = read_index<Index>(vectors + (at.indices + start.offset));
      const int64_t held =
          clamp ? std::clamp<int64_t>(value, 0, start.last) : std::clamp(value, -along.extent, start.last + 1);
      const int64_t before = std::max<int64_t>(-held, 0);
      run.table += (held + before) * along.table;
      run.slices += before * along.slices;
      if (!clamp) run.length = std::min(along.extent, start.last + 1 - held) - before;
      keep &= run.length > 0;
    }
    *next = run;
    next += keep ? 1 : 0;  // No branch: whose run it is cannot be predicted.
  }
  return next;
}

template <class Index>
auto line_lister(const Nest& nest) {
  return nest.plain() ? list_line<Index, true> : list_line<Index, false>;
}

}  // namespace

int64_t span_bytes(const TensorLayout& layout, DType dtype) {
  if (is_empty(layout)) return 0;
  int64_t bytes = size_of(dtype);
  for (int64_t dim = 0; dim < std::ssize(layout.shape); ++dim) {
    bytes += (layout.shape[dim] - 1) * std::abs(stride_bytes(layout, dim, dtype));
  }
  return bytes;
}

Nest::Nest(const Windows& windows)
    : element_bytes(size_of(windows.dtype)),
      index_dtype(windows.index_dtype),
      clamp(windows.clamp),
      run{.table = element_bytes, .slices = element_bytes},
      origin{.table = origin_bytes(windows.table, windows.dtype),
             .slices = origin_bytes(windows.slices, windows.dtype),
             .indices = origin_bytes(windows.indices, windows.index_dtype)} {
  if (is_empty(windows.table) || is_empty(windows.slices)) {
    axes.emplace_back();
    points = 0;
    return;
  }
  std::vector<NestAxis> batch = batch_axes(windows);
  std::erase_if(batch, [](const NestAxis& axis) { return axis.extent == 1; });
  ordered = windows.combiner && !std::ranges::all_of(batch, &NestAxis::disjoint);

  const std::vector<int64_t>& extents = windows.table.shape;
  const std::vector<int64_t> along = windows.table_window_dims();
  std::vector<int64_t> sizes(extents.size(), 1);
  for (size_t axis = 0; axis < along.size(); ++axis)
    sizes[along[axis]] = windows.slices.shape[windows.window_dims[axis]];
  // A clamped start is always 0 along an axis that the window fills.
  const auto moves = [&](int64_t dim) {
    return std::ranges::count(windows.index_map, dim) > 0 && (!clamp || sizes[dim] < extents[dim]);
  };
  std::vector<NestAxis> window;
  for (size_t axis = 0; axis < along.size(); ++axis) {
    const int64_t dim = along[axis];
    if (sizes[dim] == 1) continue;
    window.push_back({.extent = sizes[dim],
                      .table = stride_bytes(windows.table, dim, windows.dtype),
                      .slices = stride_bytes(windows.slices, windows.window_dims[axis], windows.dtype),
                      .disjoint = !moves(dim),
                      .bounded_dim = moves(dim) && (ordered || !clamp) ? dim : -1});
  }
  choose_run(window);
  window.insert(window.end(), batch.rbegin(), batch.rend());
  order_axes(std::move(window));

  const bool vectors = windows.index_vector_dim < std::ssize(windows.indices.shape);
  const int64_t value_stride = vectors ? stride_bytes(windows.indices, windows.index_vector_dim, index_dtype) : 0;
  for (int64_t value = 0; value < std::ssize(windows.index_map); ++value) {
    const int64_t dim = windows.index_map[value];
    if (!moves(dim)) continue;
    const auto axis = std::ranges::find(axes, dim, &NestAxis::bounded_dim);
    const NestStart start{.offset = value * value_stride,
                          .stride = stride_bytes(windows.table, dim, windows.dtype),
                          .last = extents[dim] - (clamp ? sizes[dim] : 1),
                          .axis = clamp || axis == axes.end() ? -1 : static_cast<int>(axis - axes.begin())};
    if (run.bounded_dim == dim) {
      run_start = start;
    } else {
      starts.push_back(start);
    }
  }
}

/// Takes the axis along which the table's elements are closest, since the table is what caches are least likely to
/// hold.
void Nest::choose_run(std::vector<NestAxis>& window) {
  std::ranges::sort(window, {},
                    [](const NestAxis& axis) { return std::pair(std::abs(axis.table), slices_distance(axis)); });
  merge_axes(window, ordered);
  if (window.empty()) return;
  run = window.front();
  window.erase(window.begin());
}

/// Takes the axes in the order that defines the result, the fastest first. Those that may go anywhere are put where
/// the slices are visited most nearly in sequence.
void Nest::order_axes(std::vector<NestAxis> loose) {
  const auto fixed = [&](const NestAxis& axis) { return ordered && !axis.disjoint; };
  std::ranges::copy_if(loose, std::back_inserter(axes), fixed);
  std::erase_if(loose, fixed);
  std::ranges::sort(loose, {}, slices_distance);
  const int64_t closest = axes.empty() ? 0 : slices_distance(std::ranges::min(axes, {}, slices_distance));
  const auto outer = std::ranges::lower_bound(loose, closest, {}, slices_distance);
  for (auto axis = outer; axis != loose.end(); ++axis) groups *= axis->extent;
  axes.insert(axes.begin(), loose.begin(), outer);
  axes.insert(axes.end(), outer, loose.end());
  merge_axes(axes, ordered);
  if (axes.empty()) axes.emplace_back();
  for (const NestAxis& axis : axes) points *= axis.extent;
}

int64_t Nest::list_runs(const std::byte* vectors, Range range, RunOwner owner, Run* runs) const {
  const auto list = index_dtype == DType::i64   ? line_lister<int64_t>(*this)
                    : index_dtype == DType::i32 ? line_lister<int32_t>(*this)
                    : index_dtype == DType::u32 ? line_lister<uint32_t>(*this)
                                                : line_lister<uint64_t>(*this);
  Run* next = runs;
  for_each_line(range, [&](const NestPosition& position, const NestAxis& at, int64_t count) {
    next = list(*this, vectors, position, at, count, owner, next);
  });
  return next - runs;
}

}  // namespace tftune
