// The loops of dot products along rows of W in place. Each chunk is decoded once for all the rows of X.
#pragma once

#include "ops/matmul/kernels.hpp"

// clang-format off
#include "part_vectors.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

/// The sums of the lanes of four vectors, which are `stride` apart.
HWY_INLINE VectorOf<float, 16> add_up(const FloatVector* totals, int64_t stride) {
#if HWY_TARGET == HWY_SCALAR
  return VectorOf<float, 16>{totals[0].raw, totals[stride].raw, totals[2 * stride].raw, totals[3 * stride].raw};
#else
  U32s halved[2];
  for (int pair = 0; pair < 2; ++pair) {
    const auto one = as<U32s>(totals[2 * pair * stride]), other = as<U32s>(totals[(2 * pair + 1) * stride]);
    halved[pair] =
        as<U32s>(as<F32s>(zip_parts<uint32_t, 0>(one, other)) + as<F32s>(zip_parts<uint32_t, 1>(one, other)));
  }
  VectorOf<uint64_t, 16> parts[vector_parts];
  split_parts(as<U8s>(as<F32s>(zip_parts<uint64_t, 0>(halved[0], halved[1])) +
                      as<F32s>(zip_parts<uint64_t, 1>(halved[0], halved[1]))),
              parts);
  auto four = as<VectorOf<float, 16> >(parts[0]);
  for (int part = 1; part < vector_parts; ++part) four += as<VectorOf<float, 16> >(parts[part]);
  return four;
#endif
}

/// A `Row` is made from the `bytes` of its `weights`, and adds their products with a `Block` of X to a vector.
template <class Row, bool one_row>
[[gnu::flatten, gnu::noinline]] void walk_rows(const DotsTask& task) {
  constexpr int64_t streams = dots_streams;
  const Floats d;
  const Strip w = task.w;
  const int64_t x_rows = one_row ? 1 : task.x_rows, each = divide_up(w.rows, streams),
                stream_bytes = each * w.row_bytes;
  const int64_t chunks = divide_up(w.depth, Row::weights), row_bytes = w.depth * Row::bytes / Row::weights;
  // The last chunk ends where the row does, and X has zeros for what it repeats. Only a shorter row is copied.
  const int64_t last_at = std::max<int64_t>(row_bytes - Row::bytes, 0);
  const bool copies = Row::may_end_early && row_bytes < Row::bytes;
  std::byte padded[streams][Row::bytes];
  if (copies) std::memset(padded, 0, sizeof padded);
  const int64_t stride = copies ? Row::bytes : stream_bytes;
  for (int64_t first = 0; first < each; ++first) {
    const int64_t count = first + (streams - 1) * each < w.rows ? streams : divide_up(w.rows - first, each),
                  places = count * x_rows;
    const std::byte* rows = w.first + first * w.row_bytes;
    for (int64_t row = 0; copies && row < count; ++row) std::memcpy(padded[row], rows + row * stream_bytes, row_bytes);
    if (copies) rows = padded[0];
    FloatVector totals[streams * (one_row ? 1 : most_dots_rows)];
    for (int64_t place = 0; place < streams * x_rows; ++place) totals[place] = hn::Zero(d);
    const auto* x = reinterpret_cast<const typename Row::Block*>(task.x);
    for (int64_t index = 0; index < chunks; ++index, x += x_rows) {
      const std::byte* from = rows + (Row::may_end_early ? std::min(index * Row::bytes, last_at) : index * Row::bytes);
      // At its end, a stream goes on with the same quarter of the next strip.
      const bool turns = first * w.row_bytes + index * Row::bytes + w.ahead >= stream_bytes;
      const int64_t ahead = w.ahead + (turns && w.ahead > 0 ? w.rows * w.row_bytes - stream_bytes : 0);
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
    for (int64_t i = 0; i < x_rows; ++i) {
      const auto four = add_up(totals + i, x_rows);
      for (int64_t row = 0; row < count; ++row) task.sums[i * dots_columns + first + row * each] += four[row];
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
