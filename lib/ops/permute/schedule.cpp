#include "ops/permute/schedule.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tftune {
namespace {

constexpr int out_operand = 0;
constexpr int in_operand = 1;
constexpr int stage_operand = 2;

/// Elements that are adjacent in both tensors move as one unit, up to this. Longer runs need no tiling.
constexpr int64_t longest_unit_bytes = kibi;

/// A slab and its input together fill half of the smallest L1.
constexpr int64_t slab_bytes = 8 * kibi;

/// The size, near `wanted`, of about equal parts of an extent.
int64_t part_size(int64_t extent, int64_t wanted, int64_t multiple) {
  wanted = std::max(wanted, multiple);
  const int64_t parts = std::max<int64_t>(1, (extent + wanted / 2) / wanted);
  return std::min(extent, round_up(divide_up(extent, parts), multiple));
}

}  // namespace

PermuteSchedule::PermuteSchedule(const Walk& walk, int element_bytes, const PermuteKnobs& knobs,
                                 const PermuteKernels& kernels)
    : kernels_(kernels),
      streaming_(knobs.stores == PermuteStores::streaming),
      origin_(walk.origins[in_operand] * element_bytes),
      unit_bytes_(element_bytes),
      axes_(walk.axes) {
  for (Axis& axis : axes_) {
    for (int64_t& stride : axis.strides) stride *= element_bytes;
  }
  if (axes_.size() > 1 && axes_[0].strides[in_operand] == element_bytes &&
      axes_[0].extent * element_bytes < longest_unit_bytes) {
    unit_bytes_ *= axes_[0].extent;
    axes_.erase(axes_.begin());
  }
  const size_t rank = axes_.size();
  axes_.resize(rank + 3);

  std::vector<size_t> output_order(rank);
  std::iota(output_order.begin(), output_order.end(), 0);
  std::vector<size_t> input_order = output_order;
  std::ranges::stable_sort(input_order, {}, [&](size_t axis) {
    return axes_[axis].strides[in_operand] == 0 ? INT64_MAX : std::abs(axes_[axis].strides[in_operand]);
  });
  const size_t cross = input_order[0] != 0 ? input_order[0] : rank > 1 ? input_order[1] : rank;

  // Along a tile's two axes, parts are whole cache lines.
  const int64_t line_units = std::max<int64_t>(1, cache_line_bytes / std::bit_ceil<uint64_t>(unit_bytes_));
  const auto bytes_of = [&](const Sizes& sizes) {
    return std::reduce(sizes.begin(), sizes.end(), unit_bytes_, std::multiplies());
  };
  const auto grow = [&](Sizes& sizes, const Sizes& limits, std::span<const size_t> order, int64_t bytes) {
    for (const size_t axis : order) {
      const int64_t wanted = bytes / (bytes_of(sizes) / sizes[axis]);
      const int64_t multiple = axis == 0 || axis == input_order[0] ? line_units : 1;
      sizes[axis] = std::max(sizes[axis], part_size(limits[axis], wanted, multiple));
      if (sizes[axis] < limits[axis]) return;
    }
  };
  Sizes extents;
  extents.fill(1);
  block_ = extents;
  std::ranges::transform(axes_, extents.begin(), &Axis::extent);
  grow(block_, extents, output_order, knobs.run_bytes);
  grow(block_, extents, input_order, knobs.block_bytes);
  for (size_t axis = 0; axis < rank; ++axis) blocks_ *= divide_up(extents[axis], block_[axis]);
  threads_ = static_cast<int>(std::min<int64_t>(knobs.threads, blocks_));

  // Runs that are adjacent in the input too are written in order without a stage.
  const bool staged = knobs.stores != PermuteStores::direct && axes_[0].strides[in_operand] != unit_bytes_;
  Sizes slab = block_;
  if (staged) {
    slab.fill(1);
    grow(slab, block_, std::span(output_order).first(cross), knobs.run_bytes);
    grow(slab, block_, std::span(output_order).subspan(cross), slab_bytes);
    grow(slab, block_, std::span(output_order).first(cross), slab_bytes);
  }
  slabs_ = cuts_between(block_, slab);

  if (!staged) {
    passes_ = {make_pass(in_operand, out_operand, slab, 0, cross)};
  } else {
    stage_bytes_ = unit_bytes_;
    for (size_t axis = 0; axis < rank; ++axis) {
      axes_[axis].strides[stage_operand] = stage_bytes_;
      stage_bytes_ *= slab[axis];
    }
    stage_bytes_ = round_up(stage_bytes_, 2 * cache_line_bytes);
    // The output is adjacent over the leading axes that the slab holds whole, and the one after them.
    size_t last_adjacent = 0;
    while (last_adjacent + 1 < rank && slab[last_adjacent] == extents[last_adjacent]) ++last_adjacent;
    Sizes runs = slab;
    std::fill_n(runs.begin(), last_adjacent, 1);
    passes_ = {make_pass(in_operand, stage_operand, slab, 0, cross),
               make_pass(stage_operand, out_operand, runs, last_adjacent, cross > last_adjacent ? cross : rank)};
  }
  if (knobs.prefetch) plan_lookahead(input_order);
}

std::vector<PermuteSchedule::Cut> PermuteSchedule::cuts_between(const Sizes& whole, const Sizes& part) const {
  std::vector<Cut> cuts;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (part[axis] < whole[axis]) cuts.push_back({axis, part[axis]});
  }
  return cuts;
}

/// The first cut is the innermost loop.
template <class Visit>
void PermuteSchedule::for_each_part(const Box& whole, std::span<const Cut> cuts, const Visit& visit) const {
  if (cuts.empty()) return visit(whole);
  const auto [axis, size] = cuts.back();
  Box part = whole;
  for (int64_t left = whole.sizes[axis]; left > 0; left -= size) {
    part.sizes[axis] = std::min(size, left);
    for_each_part(part, cuts.first(cuts.size() - 1), visit);
    for (int operand = 0; operand < 3; ++operand) part.offsets[operand] += size * axes_[axis].strides[operand];
  }
}

/// The planes are the longest of the slab's other axes.
PermuteSchedule::Pass PermuteSchedule::make_pass(int from, int to, const Sizes& slab, size_t columns,
                                                 size_t rows) const {
  size_t planes = axes_.size() - 1;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (axis != columns && axis != rows && slab[axis] > slab[planes]) planes = axis;
  }
  Sizes tile;
  tile.fill(1);
  for (const size_t axis : {columns, rows, planes}) tile[axis] = slab[axis];
  return {from, to, {columns, rows, planes}, cuts_between(slab, tile)};
}

void PermuteSchedule::plan_lookahead(std::span<const size_t> input_order) {
  run_bytes_ = unit_bytes_;
  std::vector<Cut> cuts;
  for (const size_t axis : input_order) {
    if (cuts.empty() && axes_[axis].strides[in_operand] == run_bytes_) {
      run_bytes_ *= block_[axis];
    } else if (block_[axis] > 1 && axes_[axis].strides[in_operand] != 0) {
      cuts.push_back({axis, 1});
    }
  }
  if (run_bytes_ < cache_line_bytes) return;
  for_each_part({{}, block_}, cuts, [&](const Box& run) { run_offsets_.push_back(run.offsets[in_operand]); });
  run_offsets_.shrink_to_fit();
}

/// In the output's order, so that a thread writes the share that it is likely to read next.
PermuteSchedule::Box PermuteSchedule::block_at(int64_t index) const {
  Box box{{0, origin_, 0}, block_};
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const auto& [extent, strides] = axes_[axis];
    if (block_[axis] == extent) continue;
    const int64_t parts = divide_up(extent, block_[axis]);
    const int64_t first = index % parts * block_[axis];
    index /= parts;
    box.sizes[axis] = std::min(block_[axis], extent - first);
    for (const int operand : {out_operand, in_operand}) box.offsets[operand] += first * strides[operand];
  }
  return box;
}

void PermuteSchedule::run_pass(const Pass& pass, const Box& slab, const std::array<std::byte*, 3>& operands,
                               Lookahead& ahead) const {
  const auto loop = [&](size_t axis) {
    return TileLoop{slab.sizes[axis], axes_[axis].strides[pass.from], axes_[axis].strides[pass.to]};
  };
  PermuteTile tile{nullptr, nullptr, loop(pass.tile_axes[0]), loop(pass.tile_axes[1]), loop(pass.tile_axes[2])};
  const PermuteKernel kernel = tile.columns.in_step != tile.columns.out_step ? kernels_.pick(tile)
                               : streaming_                                  ? kernels_.stream
                                                                             : kernels_.copy;
  for_each_part(slab, pass.cuts, [&](const Box& part) {
    tile.in = operands[pass.from] + part.offsets[pass.from];
    tile.out = operands[pass.to] + part.offsets[pass.to];
    kernel(tile, ahead);
  });
}

void PermuteSchedule::run_block(int64_t index, bool prefetch_next, const std::array<std::byte*, 3>& operands) const {
  Lookahead ahead;
  if (prefetch_next && !run_offsets_.empty()) {
    ahead = {reinterpret_cast<uintptr_t>(operands[in_operand]) + block_at(index + 1).offsets[in_operand], run_offsets_,
             run_bytes_, static_cast<int>(passes_.size())};
  }
  for_each_part(block_at(index), slabs_, [&](Box slab) {
    slab.offsets[stage_operand] = 0;
    for (const Pass& pass : passes_) run_pass(pass, slab, operands, ahead);
  });
  ahead.moved(gibi);  // Finish prefetching: unaligned runs span one more cache line than the pacing assumes.
}

void PermuteSchedule::run(const Team& team, const std::byte* in, std::byte* out) const {
  team.share(threads_, blocks_, [&, stages = team.scratch()](Team::Member& member) {
    // The input is only ever a pass's source.
    const std::array operands{out, const_cast<std::byte*>(in), stages + member.index * stage_bytes_};
    for (int64_t block = 0; (block = member.next()) >= 0;) run_block(block, member.continues(), operands);
    if (streaming_) kernels_.fence();
  });
}

int64_t PermuteSchedule::heap_bytes() const {
  size_t cuts = slabs_.capacity();
  for (const Pass& pass : passes_) cuts += pass.cuts.capacity();
  return static_cast<int64_t>(axes_.capacity() * sizeof(Axis) + cuts * sizeof(Cut) + passes_.capacity() * sizeof(Pass) +
                              run_offsets_.capacity() * sizeof(int64_t));
}

}  // namespace tftune
