// The loop nest of an indexing op. One axis of the window is the run, which a kernel moves in one go. Each point of
// the other axes, those of the indices and of the window alike, has one run. Strides and offsets are in bytes.
#pragma once

#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "ops/indexing/kernels.hpp"
#include "ops/indexing/windows.hpp"

namespace tftune {

struct NestAxis {
  int64_t extent = 1;
  int64_t table = 0;
  int64_t slices = 0;
  int64_t indices = 0;
  /// Two points that differ along a disjoint axis never touch one element of the table, whatever the indices.
  bool disjoint = true;
  int64_t bounded_dim = -1;  ///< The table's axis whose ends a window may cross along this one.
};

/// One value of an index vector, and what it does to a window's place.
struct NestStart {
  int64_t offset = 0;  ///< Within the vector.
  int64_t stride = 0;  ///< In the table.
  int64_t last = 0;    ///< The highest start if starts are clamped; else the table's last position.
  int axis = -1;       ///< The axis of the nest whose position adds to the start before it is held to `last`.
};

/// Of the runs that may touch the same elements, one thread takes all: owner `index` of `count`.
struct RunOwner {
  uint64_t index = 0;
  uint64_t count = 1;
};

using NestPosition = std::array<int64_t, max_tensor_rank>;

struct Nest {
  explicit Nest(const Windows& windows);

  /// Writes the runs of these points in order, less what lies outside the table or belongs to another owner. Returns
  /// their number. `vectors` is the lowest address of the indices, each of which is read once for each run.
  int64_t list_runs(const std::byte* vectors, Range range, RunOwner owner, Run* runs) const;

  /// Calls visit(position, at, count) for each stretch of these points that lies along the first axis. `at` has the
  /// offsets of its first point.
  template <class Visit>
  void for_each_line(Range range, const Visit& visit) const {
    NestPosition position{};
    for (int64_t axis = 0, rest = range.begin; rest > 0; rest /= axes[axis++].extent) {
      position[axis] = rest % axes[axis].extent;
    }
    for (int64_t left = range.size(); left > 0;) {
      NestAxis at = origin;
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        at.table += position[axis] * axes[axis].table;
        at.slices += position[axis] * axes[axis].slices;
        at.indices += position[axis] * axes[axis].indices;
      }
      const int64_t count = std::min(left, axes.front().extent - position[0]);
      visit(position, at, count);
      left -= count;
      position[0] = 0;
      for (size_t axis = 1; axis < axes.size() && ++position[axis] == axes[axis].extent; ++axis) position[axis] = 0;
    }
  }

  /// Whether a run's place depends on one index, and on no position within the window.
  bool plain() const { return starts.size() == 1 && starts.front().axis < 0 && !run_start; }
  bool contiguous() const { return run.table == element_bytes && run.slices == element_bytes; }

  int64_t element_bytes;
  DType index_dtype;
  bool clamp;
  bool ordered = false;  ///< Windows may collide in the table, so the order of their runs matters.
  NestAxis run;
  std::vector<NestAxis> axes;  ///< The fastest first; at least one.
  int64_t points = 1;          ///< 0 if there is nothing to do.
  /// The points fall into this many equal ranges that never touch the same element.
  int64_t groups = 1;
  NestAxis origin;  ///< From each operand's lowest address to its first element.
  std::vector<NestStart> starts;
  /// The start that moves a run along itself, if that can cut the run short or make it meet others in part.
  std::optional<NestStart> run_start;

 private:
  void choose_run(std::vector<NestAxis>& window);
  void order_axes(std::vector<NestAxis> loose);
};

/// From a tensor's lowest address to the end of its highest element.
int64_t span_bytes(const TensorLayout& layout, DType dtype);

}  // namespace tftune
