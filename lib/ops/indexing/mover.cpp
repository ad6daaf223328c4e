#include "ops/indexing/mover.hpp"

#include <algorithm>

#include "problem/op.hpp"
#include "runtime/plan_cache.hpp"

namespace tftune {
namespace {

/// A cache line of 4-byte elements, and a whole number of vectors of any type. Since runs are cut only at its
/// multiples, an element takes the same instructions under every config.
constexpr int64_t line_columns = 16;

/// Whole runs, unless neighbouring runs lie closer to each other than a run's own elements do, as the rows of a
/// column-major table do. Then a few columns at a time keep those cache lines in use until they are done with.
int64_t tile_columns(const Nest& nest) {
  const auto closer = [](int64_t stride, int64_t other) { return stride != 0 && std::abs(stride) < std::abs(other); };
  const bool table_across =
      std::ranges::any_of(nest.starts, [&](const NestStart& start) { return closer(start.stride, nest.run.table); });
  const bool slices_across = closer(nest.axes.front().slices, nest.run.slices);
  if (nest.run_start || nest.points == 1 || !(table_across || slices_across)) return nest.run.extent;
  return std::min(nest.run.extent, table_across && slices_across ? 1 : line_columns);
}

}  // namespace

WindowMover::WindowMover(Nest nest, const Windows& windows, Isa isa, const Config& config)
    : nest_(std::move(nest)),
      threads_(static_cast<int>(int_knob(config, "threads"))),
      tile_(tile_columns(nest_)),
      // A list that is used once stays in L1. One that is used for each tile stays in L2, and covers more of the table.
      chunk_(std::clamp<int64_t>(nest_.points, 1, tile_ < nest_.run.extent ? 8192 : 1024)),
      piece_points_(nest_.points),
      piece_columns_(nest_.run.extent) {
  const bool streaming = config.contains("stores") && text_knob(config, "stores") == "streaming";
  kernels_ =
      with_isa(isa, [&]<Isa chosen>() { return indexing_kernels<chosen>(windows.dtype, windows.combiner, streaming); });
  if (nest_.points == 0) return;
  if (nest_.contiguous() && !nest_.run_start && nest_.run.extent >= 2 * line_columns) {
    streams_ = std::min(int_knob(config, "streams"), nest_.points);
  }
  if (nest_.ordered) {
    cut_in_order(text_knob(config, "split") == "columns");
  } else {
    cut_freely(config.contains("block") ? int_knob(config, "block") : 64 * kibi);
  }
  point_pieces_ = divide_up(nest_.points, piece_points_);
  pieces_ = point_pieces_ * divide_up(nest_.run.extent, piece_columns_);
  if (!by_owner_) threads_ = static_cast<int>(std::min<int64_t>(threads_, pieces_));
  // A short axis uses a list of runs instead, which lets prefetches reach further ahead.
  by_elements_ = nest_.plain() && nest_.run.extent == 1 && !by_owner_ && nest_.axes.front().extent >= line_columns &&
                 (nest_.index_dtype == DType::i32 || nest_.index_dtype == DType::i64);

  const int64_t lines = int_knob(config, "prefetch");
  const int64_t step = std::clamp(std::abs(nest_.run.table), nest_.element_bytes, cache_line_bytes);
  const int64_t run_lines = divide_up(std::min(tile_, piece_columns_) * step, cache_line_bytes);
  // For runs longer than two pages, prefetch within the run: the next run's start is too far ahead to help.
  if (streams_ > 1 || run_lines > 128) {
    bytes_ahead_ = std::min(divide_up(lines, streams_), run_lines) * cache_line_bytes;
  } else {
    runs_ahead_ = divide_up(lines, run_lines);
  }
}

void WindowMover::cut_freely(int64_t block_bytes) {
  const int64_t block = block_bytes / nest_.element_bytes;
  if (tile_ < nest_.run.extent) {
    piece_points_ = std::clamp<int64_t>(block / tile_, 1, chunk_);
    piece_columns_ = round_up(divide_up(block, piece_points_), tile_);
    return;
  }
  if (!nest_.run_start) piece_columns_ = std::min(piece_columns_, round_up(divide_up(block, streams_), line_columns));
  piece_points_ = round_up(divide_up(block, piece_columns_), streams_);
}

/// Every element of the table gets all its updates from one thread, in the nest's order.
void WindowMover::cut_in_order(bool by_columns) {
  if (threads_ == 1) return;
  const int64_t columns = round_up(divide_up(nest_.run.extent, threads_), tile_ == 1 ? 1 : line_columns);
  if (nest_.groups % threads_ == 0 || nest_.groups >= 4 * threads_) {
    piece_points_ = nest_.points / nest_.groups * std::max<int64_t>(nest_.groups / (8 * threads_), 1);
  } else if (by_columns && !nest_.run_start && columns < nest_.run.extent) {
    piece_columns_ = columns;
  } else {
    by_owner_ = true;
  }
}

void WindowMover::move_elements(const Operands& operands, Range points) const {
  const NestAxis& step = nest_.axes.front();
  const NestStart& start = nest_.starts.front();
  nest_.for_each_line(points, [&](const NestPosition& /*position*/, const NestAxis& at, int64_t count) {
    kernels_.elements({.count = count,
                       .table = const_cast<std::byte*>(operands.table) + at.table,
                       .slices = const_cast<std::byte*>(operands.slices) + at.slices,
                       .indices = operands.indices + (at.indices + start.offset),
                       .table_step = step.table,
                       .slices_step = step.slices,
                       .indices_step = step.indices,
                       .wide_indices = nest_.index_dtype == DType::i64,
                       .stride = start.stride,
                       .last = start.last,
                       .clamp = nest_.clamp,
                       .ahead = runs_ahead_});
  });
}

void WindowMover::run_piece(const Operands& operands, int64_t piece, RunOwner owner, Run* runs) const {
  const int64_t first_point = piece % point_pieces_ * piece_points_;
  const int64_t first_column = piece / point_pieces_ * piece_columns_;
  const int64_t end_point = std::min(first_point + piece_points_, nest_.points);
  if (by_elements_) return move_elements(operands, {first_point, end_point});
  const int64_t end_column = std::min(first_column + piece_columns_, nest_.run.extent);
  for (int64_t point = first_point; point < end_point; point += chunk_) {
    const int64_t count = nest_.list_runs(operands.indices, {point, std::min(point + chunk_, end_point)}, owner, runs);
    for (int64_t column = first_column; column < end_column; column += tile_) {
      kernels_.runs({.runs = runs,
                     .count = count,
                     .table = const_cast<std::byte*>(operands.table),
                     .slices = const_cast<std::byte*>(operands.slices),
                     .table_step = nest_.run.table,
                     .slices_step = nest_.run.slices,
                     .first = column,
                     .width = std::min(tile_, end_column - column),
                     .runs_ahead = runs_ahead_,
                     .bytes_ahead = bytes_ahead_,
                     .streams = streams_});
    }
  }
}

void WindowMover::run(const Team& team, const Operands& operands) const {
  if (pieces_ == 0) return;
  team.share(threads_, pieces_, [&, lists = team.scratch()](Team::Member& member) {
    auto* const runs = reinterpret_cast<Run*>(lists + member.index * list_bytes());
    if (by_owner_)
      return run_piece(operands, 0, {static_cast<uint64_t>(member.index), static_cast<uint64_t>(member.threads)}, runs);
    for (int64_t piece = 0; (piece = member.next()) >= 0;) run_piece(operands, piece, {}, runs);
  });
}

int64_t WindowMover::heap_bytes() const { return tftune::heap_bytes(nest_.axes) + tftune::heap_bytes(nest_.starts); }

}  // namespace tftune
