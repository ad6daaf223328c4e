#include "ops/elementwise/kernel.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "runtime/plan_cache.hpp"
#include "vulkan/lifetime.hpp"

namespace tftune::vulkan {
namespace {

constexpr unsigned all_aligned = 0b111;
constexpr size_t pushed_axes = 4;

/// The one vendor whose fma() is known to be fused on every device, which makes pow quicker.
constexpr uint32_t nvidia_vendor_id = 0x10de;

/// As in shaders/include/elementwise.glsl.
enum Reach : uint32_t { strided, packed, broadcast, transposed, absent };

void require_type(const Device& device, const ElementwiseWork& work) {
  const VulkanFeatures& has = device.features();
  for (const auto& [type, feature, present] :
       {std::tuple("f64", "shaderFloat64", has.float64), std::tuple("i64", "shaderInt64", has.int64),
        std::tuple("u64", "shaderInt64", has.int64), std::tuple("u8", "storageBuffer8BitAccess", has.storage_8bit),
        std::tuple("u16", "storageBuffer16BitAccess", has.storage_16bit)}) {
    if (work.type != type || present) continue;
    fail(ErrorKind::unavailable, "{}: {} needs the Vulkan feature {}, which {} lacks or has not enabled", work.op, type,
         feature, device.info().name);
  }
}

/// Turns a copy of small elements into a copy of 32-bit words, if its lines are whole, aligned words.
ElementwiseWork in_words(ElementwiseWork work) {
  const int64_t per_word = 4 / work.element_bytes;
  Axis& line = work.walk.axes.front();
  const auto whole = [&](const Axis& axis) {
    return axis.strides[0] % per_word == 0 && axis.strides[1] % per_word == 0;
  };
  if (per_word < 2 || line.strides[0] != 1 || line.strides[1] != 1 || line.extent % per_word != 0 ||
      line.extent < 4 * per_word || !std::all_of(work.walk.axes.begin() + 1, work.walk.axes.end(), whole)) {
    return work;
  }
  line.extent /= per_word;
  for (int operand = 0; operand < 2; ++operand) {
    work.walk.origins[operand] /= per_word;
    for (Axis& axis : std::span(work.walk.axes).subspan(1)) axis.strides[operand] /= per_word;
  }
  work.type = "u32";
  work.element_bytes = 4;
  return work;
}

/// The part of a walk from `begin` to `end` along one axis.
Walk part_of(Walk walk, size_t axis, int64_t begin, int64_t end) {
  for (int operand = 0; operand <= walk.inputs; ++operand) {
    walk.origins[operand] += begin * walk.axes[axis].strides[operand];
  }
  walk.axes[axis].extent = end - begin;
  return walk;
}

/// Halves the walk along the axis that reaches furthest until no operand spans more than `most` elements.
void cut(const Walk& walk, int64_t most, std::vector<Walk>& pieces) {
  int widest = 0;
  for (int operand = 1; operand <= walk.inputs; ++operand) {
    if (walk.span(operand) > walk.span(widest)) widest = operand;
  }
  if (walk.span(widest) <= most) return pieces.push_back(walk);
  const auto reach = [&](const Axis& axis) { return (axis.extent - 1) * std::abs(axis.strides[widest]); };
  const size_t axis = std::ranges::max_element(walk.axes, {}, reach) - walk.axes.begin();
  const int64_t extent = walk.axes[axis].extent;
  // A power of two keeps packs and tiles whole.
  const int64_t middle = std::bit_floor<uint64_t>(extent - 1);
  cut(part_of(walk, axis, 0, middle), most, pieces);
  cut(part_of(walk, axis, middle, extent), most, pieces);
}

/// Tiles need two axes, so a single one becomes lines of the tile's width, and what is left over.
std::vector<Walk> in_lines(const Walk& walk, int64_t width) {
  const Axis whole = walk.axes.front();
  const int64_t full = round_down(whole.extent, width);
  std::vector<Walk> parts;
  for (const auto& [begin, end] : {Range{0, full}, Range{full, whole.extent}}) {
    if (begin == end) continue;
    Axis lines{divide_up(end - begin, width), whole.strides};
    for (int64_t& stride : lines.strides) stride *= width;
    parts.push_back(part_of(walk, 0, begin, std::min(end, begin + width)));
    parts.back().axes.push_back(lines);
  }
  return parts;
}

/// Whether an operand lies in aligned packs along `along`.
bool lies_in_packs(const Walk& walk, int operand, size_t along, int64_t lanes, unsigned aligned) {
  bool whole = (aligned >> operand & 1) != 0 && walk.origins[operand] % lanes == 0;
  for (size_t index = 0; index < walk.axes.size(); ++index) {
    const auto& [extent, strides] = walk.axes[index];
    whole &= index == along ? strides[operand] == 1 : extent == 1 || strides[operand] % lanes == 0;
  }
  return whole;
}

/// Which accesses a piece gets: the specialization constants that depend on its strides and its alignment.
struct Accesses {
  Accesses(const Walk& walk, const Launch& launch, int64_t lanes, unsigned aligned) : items(launch.items) {
    const Axis& line = walk.axes.front();
    bool across =
        launch.strategy == Strategy::conflict_free && launch.tile_y >= lanes && walk.axes[1].extent % lanes == 0;
    for (int operand = 0; operand <= walk.inputs; ++operand) {
      const int64_t stride = std::abs(line.strides[operand]);
      const int64_t cross_stride = launch.uses_tiles() ? std::abs(walk.axes[1].strides[operand]) : 0;
      if (cross_stride != 0 && cross_stride < stride) {
        reach[operand] = transposed;
        across &= lies_in_packs(walk, operand, 1, lanes, aligned);
      } else {
        reach[operand] = stride == 0 ? broadcast : lies_in_packs(walk, operand, 0, lanes, aligned) ? packed : strided;
      }
    }
    if (launch.strategy == Strategy::vectorized || launch.strategy == Strategy::adaptive) {
      // Where the output does not lie in packs, neighbouring threads do better on neighbouring elements, and take as
      // many of them as the packs would have held.
      width = reach[0] == packed ? lanes : 1;
      items = std::max(items, std::min<int64_t>(items * lanes / width, 8));
    } else if (launch.strategy == Strategy::conflict_free) {
      width = reach[0] == packed && launch.tile_x >= lanes && line.extent % lanes == 0 ? lanes : 1;
    }
    if (width == 1) std::ranges::replace(reach, packed, strided);
    if (across && std::ranges::count(reach, transposed) > 0) cross_width = lanes;
  }

  std::array<Reach, 3> reach{absent, absent, absent};
  int64_t items;
  int64_t width = 1;
  int64_t cross_width = 1;
};

/// The multiplier of quotient() in shaders/include/elementwise.glsl.
uint32_t reciprocal_of(uint64_t divisor) { return ((std::bit_ceil(divisor) - divisor) << 32) / divisor + 1; }

int64_t groups_for(const GpuInfo& gpu, const Launch& launch, int64_t items, int64_t steps) {
  if (launch.uses_tiles()) return steps;
  const int64_t chunks = divide_up(steps, launch.workgroup * items);
  if (launch.strategy != Strategy::adaptive) return chunks;
  // A compute unit holds up to 2048 threads. Mesa's software driver ends a thread's loops after 65,535 iterations, and
  // a 64-bit power takes 64 per element.
  const int64_t resident = compute_units(gpu) * 2048 / launch.workgroup;
  return std::min(chunks, gpu.software ? std::max(resident, divide_up(chunks, 16)) : resident);
}

}  // namespace

ElementwiseKernel::ElementwiseKernel(const Gpu& gpu, ElementwiseWork work, const Config& config)
    : device_(gpu.device().shared_from_this()), work_(std::move(work)), config_(config) {
  require_type(*device_, work_);
  dispatches(all_aligned);
}

const std::vector<ElementwiseKernel::Dispatch>& ElementwiseKernel::dispatches(unsigned aligned) const {
  claim_driver();
  const std::scoped_lock lock(mutex_);
  if (!by_alignment_[aligned].empty() || work_.walk.elements() == 0) return by_alignment_[aligned];
  const ElementwiseWork work = aligned == all_aligned ? in_words(work_) : work_;
  const Launch launch(config_, work.element_bytes);
  std::vector<Walk> pieces;
  cut(launch.uses_tiles() ? work.walk.with_cross_axis_second() : work.walk, work.piece_bytes / work.element_bytes,
      pieces);
  std::vector<Dispatch> made;
  for (const Walk& piece : pieces) {
    const bool fold = launch.uses_tiles() && piece.axes.size() == 1;
    for (const Walk& part : fold ? in_lines(piece, launch.tile_x) : std::vector{piece}) {
      made.push_back(prepare(part, work, launch, aligned));
    }
  }
  return by_alignment_[aligned] = std::move(made);
}

ElementwiseKernel::Dispatch ElementwiseKernel::prepare(Walk piece, const ElementwiseWork& work, const Launch& launch,
                                                       unsigned aligned) const {
  Arguments arguments{};
  for (int operand = 0; operand <= piece.inputs; ++operand) {
    int64_t lowest = piece.origins[operand];
    for (const Axis& axis : piece.axes) lowest += (axis.extent - 1) * std::min<int64_t>(axis.strides[operand], 0);
    lowest = round_down(lowest, 16);
    arguments.addresses[operand] = lowest * work.element_bytes;
    arguments.origins[operand] = piece.origins[operand] -= lowest;
  }

  const auto [reach, items, width, cross_width] = Accesses(piece, launch, pack_lanes(work.element_bytes), aligned);
  const bool tiles = launch.uses_tiles();
  std::vector<uint32_t> constants;
  const auto append = [&](auto... values) { (constants.push_back(static_cast<uint32_t>(values)), ...); };
  append(launch.workgroup, items, work.function, piece.axes.size(), width, piece.axes[0].extent % width != 0, reach[0],
         reach[1], reach[2]);
  if (tiles) {
    append(launch.tile_x, launch.tile_y, launch.tile_pitch, cross_width);
  } else {
    append(1, 1, 1, 1);
  }
  append(device_->info().vendor_id == nvidia_vendor_id);

  const std::array<int64_t, 2> step{tiles ? launch.tile_x : width, tiles ? launch.tile_y : 1};
  arguments.total_steps = 1;
  for (size_t index = 0; index < piece.axes.size(); ++index) {
    const auto& [extent, strides] = piece.axes[index];
    const auto steps = static_cast<uint32_t>(index < step.size() ? divide_up(extent, step[index]) : extent);
    arguments.total_steps *= steps;
    if (index < step.size()) arguments.extents[index] = extent;
    if (index < pushed_axes) {
      arguments.axes[index] = {steps, reciprocal_of(steps), {}};
      std::ranges::copy(strides, arguments.axes[index].strides.begin());
    } else {
      append(steps, strides[0], strides[1], strides[2]);
    }
  }
  const std::string shader = text_knob(config_, "strategy") + "_" + work.type;
  return {device_->pipeline(shader, constants), arguments,
          groups_for(device_->info(), launch, items, arguments.total_steps)};
}

int64_t ElementwiseKernel::heap_bytes() const {
  int64_t bytes = tftune::heap_bytes(work_.walk.axes) + tftune::heap_bytes(Choice{.config = config_});
  const std::scoped_lock lock(mutex_);
  for (const std::vector<Dispatch>& list : by_alignment_) bytes += tftune::heap_bytes(list);
  return bytes;
}

void ElementwiseKernel::record(GpuCommands& commands, std::span<const GpuBuffer* const> buffers,
                               std::span<const char* const> names) const {
  std::array<OperandMemory, 3> memory{};
  unsigned aligned = all_aligned;
  for (size_t operand = 0; operand < buffers.size(); ++operand) {
    memory[operand] = {names[operand], address_of(*buffers[operand]), buffers[operand]->bytes()};
    if (memory[operand].address % 16 != 0) aligned ^= 1U << operand;
  }
  check_operands(work_.op, work_.walk, work_.element_bytes, memory);
  const std::vector<Dispatch>& chosen = dispatches(aligned);

  std::array<Use, 3> uses;
  for (size_t operand = 0; operand < buffers.size(); ++operand) {
    uses[operand] = {buffers[operand]->slice(0, work_.walk.span(operand) * work_.element_bytes), operand == 0};
  }
  commands.recorder().declare(*device_, uses);
  for (Dispatch dispatch : chosen) {
    for (size_t operand = 0; operand < 3; ++operand) dispatch.arguments.addresses[operand] += memory[operand].address;
    commands.recorder().dispatch(dispatch.pipeline, dispatch.arguments, dispatch.groups);
  }
}

}  // namespace tftune::vulkan
