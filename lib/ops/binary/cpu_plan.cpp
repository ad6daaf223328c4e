// Cuts a walk into blocks of lines, which a team of threads takes. An operand whose lines are not adjacent elements
// passes through a thread's scratch, so one kernel for each function and type serves every layout.
#include <algorithm>
#include <cstring>

#include "base/team.hpp"
#include "ops/binary/kernels.hpp"
#include "ops/binary/problem.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

/// A block's elements in memory. Steps are in bytes.
struct BlockView {
  std::byte* first;
  int64_t column_step;
  int64_t row_step;

  std::byte* at(int64_t row, int64_t column) const { return first + row * row_step + column * column_step; }
};

/// `from` has adjacent rows and `to` adjacent columns. The compiler's own vectors suffice: every target has 16 bytes.
void transpose_4x4_words(const BlockView& from, const BlockView& to, int64_t row, int64_t column) {
  using Four = uint32_t __attribute__((vector_size(16)));
  Four in[4];
#pragma GCC unroll 4
  for (int line = 0; line < 4; ++line) std::memcpy(&in[line], from.at(row, column + line), sizeof(Four));
  const Four low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const Four high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const Four low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const Four high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  const Four out[4] = {
      __builtin_shufflevector(low01, low23, 0, 1, 4, 5), __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
      __builtin_shufflevector(high01, high23, 0, 1, 4, 5), __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
#pragma GCC unroll 4
  for (int line = 0; line < 4; ++line) std::memcpy(to.at(row + line, column), &out[line], sizeof(Four));
}

template <int64_t bytes>
void copy_block(const BlockView from, const BlockView to, int64_t rows, int64_t columns) {
  // A transposed input is read down a few columns at a time, so that each of its cache lines is fetched once.
  const bool transposed = from.row_step != 0 && std::abs(from.row_step) < std::abs(from.column_step);
  const int64_t band = transposed ? 4 : columns;
  for (int64_t begin = 0; begin < columns; begin += band) {
    const int64_t end = std::min(begin + band, columns);
    // The columns are too short for the hardware prefetcher to detect them.
    for (int64_t ahead = end + band; transposed && ahead < std::min(end + 2 * band, columns); ++ahead) {
      for (int64_t row = 0; row < rows; row += cache_line_bytes / bytes) __builtin_prefetch(from.at(row, ahead));
    }
    int64_t row = 0;
    if (bytes == 4 && transposed && from.row_step == 4 && end - begin == 4) {
      for (; row + 4 <= rows; row += 4) transpose_4x4_words(from, to, row, begin);
    }
    for (; row < rows; ++row) {
      for (int64_t column = begin; column < end; ++column) std::memcpy(to.at(row, column), from.at(row, column), bytes);
    }
  }
}

}  // namespace

struct BinaryPlan::Impl {
  Impl(const Context& context, const BinaryDescription& description, const PlanOptions& options)
      : shape(description),
        choice(profile_of(context).choose(binary_op(), shape.problem, options)),
        walk(shape.walk.with_cross_axis_second()),
        bytes(size_of(description.dtype)),
        kernel(with_isa(kernel_isa(context),
                        [&]<Isa isa>() { return binary_kernel<isa>(description.function, description.dtype); })) {
    if (walk.axes.size() == 1) walk.axes.emplace_back();
    const int64_t block = int_knob(choice.config, "block");
    const int64_t wanted_rows = choice.config.contains("tile_rows") ? int_knob(choice.config, "tile_rows") : 1;
    columns = std::max<int64_t>(std::min(block / std::min(wanted_rows, walk.axes[1].extent), walk.axes[0].extent), 1);
    rows = std::min(block / columns, walk.axes[1].extent);
    blocks = divide_up(walk.axes[0].extent, columns) * divide_up(walk.axes[1].extent, rows);
    for (const Axis& axis : std::span(walk.axes).subspan(2)) blocks *= axis.extent;
    threads = static_cast<int>(std::clamp<int64_t>(blocks, 1, int_knob(choice.config, "threads")));
    // A spare cache line keeps long lines, whose length is often a power of two, out of one cache set.
    scratch_pitch = columns * bytes + (columns * bytes >= 4 * cache_line_bytes ? cache_line_bytes : 0);
    const bool gathers = std::ranges::any_of(walk.axes[0].strides, [](int64_t stride) { return stride != 1; });
    scratch_bytes = gathers ? round_up(rows * scratch_pitch, cache_line_bytes) : 0;
  }

  /// `scratch` has scratch_bytes for each operand.
  void run_block(int64_t block, const std::array<std::byte*, 3>& operands, std::byte* scratch) const {
    PerOperand offsets = walk.origins;
    std::array<int64_t, 2> size{columns, rows};
    for (size_t index = 0; index < walk.axes.size(); ++index) {
      const Axis& axis = walk.axes[index];
      const int64_t step = index < size.size() ? size[index] : 1;
      const int64_t steps = divide_up(axis.extent, step);
      const int64_t position = block % steps * step;
      block /= steps;
      if (index < size.size()) size[index] = std::min(step, axis.extent - position);
      for (int operand = 0; operand < 3; ++operand) offsets[operand] += position * axis.strides[operand];
    }
    const auto view_of = [&](int operand) {
      return BlockView{operands[operand] + offsets[operand] * bytes, walk.axes[0].strides[operand] * bytes,
                       walk.axes[1].strides[operand] * bytes};
    };
    const auto copy = bytes == 4 ? copy_block<4> : copy_block<8>;
    std::array<BlockView, 3> lines{view_of(0), view_of(1), view_of(2)};
    for (int operand = 0; operand < 3; ++operand) {
      if (lines[operand].column_step == bytes) continue;
      const bool one_line = lines[operand].row_step == 0;
      lines[operand] = {scratch + operand * scratch_bytes, bytes, one_line ? 0 : scratch_pitch};
      if (operand > 0) copy(view_of(operand), lines[operand], one_line ? 1 : size[1], size[0]);
    }
    kernel({lines[0].first, lines[1].first, lines[2].first, lines[0].row_step / bytes, lines[1].row_step / bytes,
            lines[2].row_step / bytes, size[0], size[1]});
    if (walk.axes[0].strides[0] != 1) copy(lines[0], view_of(0), size[1], size[0]);
  }

  BinaryShape shape;
  Choice choice;
  CallCounter calls{choice.problem};
  Walk walk;  ///< With at least two axes.
  int bytes;
  BinaryKernel kernel;
  int64_t columns;
  int64_t rows;
  int64_t blocks;
  int threads;
  int64_t scratch_pitch;
  int64_t scratch_bytes;
};

BinaryPlan::BinaryPlan(const Context& context, const BinaryDescription& description, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(context, description, options)) {}

BinaryPlan BinaryPlan::cached(const Context& context, const BinaryDescription& description,
                              const PlanOptions& options) {
  return cached_plan(
      context, binary_key("binary", description, options), [&] { return BinaryPlan(context, description, options); },
      [](const BinaryPlan& plan) {
        const BinaryShape& shape = plan.impl_->shape;
        return sizeof(Impl) + heap_bytes(plan.impl_->walk.axes) + heap_bytes(shape.walk.axes) +
               heap_bytes(shape.out_shape) + heap_bytes(Choice{shape.problem});
      });
}

void BinaryPlan::run(HostInput a, HostInput b, HostOutput out, const LentThread& thread) const {
  const Impl& plan = *impl_;
  const auto memory = [](const char* name, std::span<const std::byte> bytes) {
    return OperandMemory{name, reinterpret_cast<uintptr_t>(bytes.data()), std::ssize(bytes)};
  };
  check_operands("binary", plan.walk, plan.bytes,
                 std::array{memory("out", out.bytes), memory("a", a.bytes), memory("b", b.bytes)});
  const Team team("binary", thread, scratch_bytes());
  if (team.leads()) plan.calls.count();
  // Only operand 0 is written.
  const std::array operands{out.bytes.data(), const_cast<std::byte*>(a.bytes.data()),
                            const_cast<std::byte*>(b.bytes.data())};
  team.share(plan.threads, plan.blocks, [&, scratch = team.scratch()](Team::Member& member) {
    std::byte* const own = scratch + 3 * plan.scratch_bytes * member.index;
    for (int64_t block = 0; (block = member.next()) >= 0;) plan.run_block(block, operands, own);
  });
}

int64_t BinaryPlan::scratch_bytes() const {
  return Team::scratch_bytes(impl_->threads, 3 * impl_->scratch_bytes * impl_->threads);
}

const std::vector<int64_t>& BinaryPlan::shape() const { return impl_->shape.out_shape; }
const Choice& BinaryPlan::choice() const { return impl_->choice; }

}  // namespace tftune
