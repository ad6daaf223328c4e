// The loops of dot products along rows of W in place. Each chunk is decoded once for all the rows of X.
#pragma once

#include "ops/matmul/kernels.hpp"

// clang-format off
#include "part_vectors.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// A `Row` is made from the `bytes` of its `weights`, and adds their products with a `Block` of X to a vector.
template <class Row, bool one_row>
[[gnu::flatten, gnu::noinline]] void walk_rows(const DotsTask& task) {
  constexpr int64_t streams = dots_streams;
  const Floats d;
  const Strip w = task.w;
  const int64_t x_rows = one_row ? 1 : task.x_rows, each = divide_up(w.rows, streams),
                stream_bytes = each * w.row_bytes;
  const int64_t whole = w.depth / Row::weights, chunks = divide_up(w.depth, Row::weights);
  const int64_t rest = Row::may_end_early ? w.depth % Row::weights * Row::bytes / Row::weights : 0;
  std::byte last[streams][Row::bytes];
  if (rest > 0) std::memset(last, 0, sizeof last);
  for (int64_t first = 0; first < each; ++first) {
    const int64_t count = divide_up(w.rows - first, each), places = count * x_rows;
    const std::byte* const rows = w.first + first * w.row_bytes;
    for (int64_t row = 0; rest > 0 && row < count; ++row)
      std::memcpy(last[row], rows + row * stream_bytes + whole * Row::bytes, rest);
    FloatVector totals[streams * (one_row ? 1 : most_dots_rows)];
    for (int64_t place = 0; place < places; ++place) totals[place] = hn::Zero(d);
    const auto* x = reinterpret_cast<const typename Row::Block*>(task.x);
    for (int64_t index = 0; index < chunks; ++index, x += x_rows) {
      const bool copied = Row::may_end_early && index == whole;
      const std::byte* from = copied ? last[0] : rows + index * Row::bytes;
      const int64_t stride = copied ? Row::bytes : stream_bytes;
      // At its end, a stream goes on with the same quarter of the next strip.
      const bool turns = first * w.row_bytes + index * Row::bytes + w.ahead >= stream_bytes;
      const int64_t ahead = w.ahead + (turns && w.ahead > 0 && !copied ? w.rows * w.row_bytes - stream_bytes : 0);
      FloatVector* total = totals;
      do {
        TFTUNE_UNROLL
        for (int at = 0; at < Row::bytes; at += 64) prefetch_address(reinterpret_cast<uintptr_t>(from) + ahead + at);
        const Row row(from);
        from += stride;
        const auto* block = x;
        do {
          *total = row.add(*block, *total);
          ++total;
        } while (!one_row && ++block < x + x_rows);
      } while (total < totals + places);
    }
    const FloatVector* total = totals;
    for (int64_t column = first; column < w.rows; column += each) {
      for (int64_t i = 0; i < x_rows; ++i)
        task.sums[i * dots_columns + column] += hn::GetLane(hn::SumOfLanes(d, *total++));
    }
  }
}

/// One row of X takes a sixth less time if no decoded weights must be kept.
template <class Row>
void row_dots(const DotsTask& task) {
  (task.x_rows == 1 ? walk_rows<Row, true> : walk_rows<Row, false>)(task);
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();
