#include "ops/elementwise/strategy.hpp"

#include <algorithm>
#include <bit>

#include "runtime/context.hpp"

namespace tftune::vulkan {
namespace {

constexpr int64_t least_workgroup = 8;

int64_t power_of_two_from(int64_t value) { return std::bit_ceil<uint64_t>(value); }

std::optional<std::string> not_power_of_two(const Config& config, const std::string& knob, int64_t low, int64_t high) {
  const int64_t value = int_knob(config, knob);
  if (value >= low && value <= high && std::has_single_bit<uint64_t>(value)) return std::nullopt;
  return fmt::format("{} must be a power of two from {} to {}; got {}", knob, low, high, value);
}

bool both_transposed(const Walk& walk) {
  return walk.pattern(1) == Pattern::transposed && walk.pattern(2) == Pattern::transposed;
}

struct UsualLaunch {
  int64_t workgroup;
  int64_t items;
  int64_t tile_width;
};

/// From sweeps on an H100. A tile is longest in the direction in which most operands run, and wide where the output's
/// lines start in the middle of a 32-byte sector, since each edge then shares one with a neighbour.
UsualLaunch usual_tile(const Walk& walk, int element_bytes) {
  if (both_transposed(walk)) return {128, 2, 16};
  const int64_t line = walk.axes.front().extent;
  if (line <= 32) return {128, 2, 32};
  if (walk.inputs == 2) return {256, 4, 64};
  return line * element_bytes % 32 == 0 || line < 128 ? UsualLaunch{128, 2, 32} : UsualLaunch{128, 4, 128};
}

int64_t shared_bytes(const Launch& launch, const Walk& walk, int element_bytes) {
  if (!launch.uses_tiles()) return 0;
  const int64_t word = std::max(element_bytes, 4);
  // An input that has no tile still declares one element.
  if (launch.strategy == Strategy::tiled) return word * (walk.inputs * launch.tile_x * launch.tile_y + 2 - walk.inputs);
  return word * (both_transposed(walk) ? 2 * launch.tile_x * launch.tile_pitch : launch.tile_x * launch.tile_pitch + 1);
}

}  // namespace

const std::vector<Config::mapped_type>& strategy_names() {
  static const std::vector<Config::mapped_type> names{"linear", "tiled", "vectorized", "conflict_free", "adaptive"};
  return names;
}

Launch::Launch(const Config& config, int element_bytes)
    : strategy(Strategy(std::ranges::find(strategy_names(), config.at("strategy")) - strategy_names().begin())),
      workgroup(int_knob(config, "workgroup")),
      items(int_knob(config, "items")) {
  const int64_t area = workgroup * items * (strategy == Strategy::conflict_free ? pack_lanes(element_bytes) : 1);
  tile_x = std::min(int_knob(config, "tile_width"), area);
  tile_y = area / tile_x;
  // Threads that read a narrow tile cover several of its lines at once, which must then start further apart.
  tile_pitch = tile_y + std::max<int64_t>(1, 32 / tile_x);
}

std::vector<KnobSpec> elementwise_knobs() {
  return {{"strategy", "GPU: the access pattern: linear, tiled, vectorized, conflict_free or adaptive"},
          {"workgroup", "GPU: threads in a workgroup"},
          {"items", "GPU: accesses that a thread makes to each operand; linear and tiled move one element with each"},
          {"tile_width", "GPU, tiled and conflict_free: a tile's elements along the output's fastest axis"}};
}

int64_t workgroup_up_to(const GpuInfo& gpu, int64_t wanted) {
  return std::clamp<int64_t>(std::bit_floor<uint64_t>(gpu.max_workgroup_threads), least_workgroup, wanted);
}

/// Chooses by the strides. The common rule of thumb looks only at the size, and on an H100 is up to 4.6 times slower
/// on a transposed operand.
Config default_elementwise_config(const GpuInfo& gpu, const Walk& walk, int element_bytes, bool arithmetic_bound) {
  const auto cross = walk.cross_axis();
  auto [workgroup, items, width] =
      cross ? usual_tile(walk, element_bytes) : UsualLaunch{128, element_bytes < 4 || arithmetic_bound ? 2 : 1, 32};
  workgroup = workgroup_up_to(gpu, workgroup);
  const int64_t per_item = workgroup * pack_lanes(element_bytes);
  // A small tensor gains more from reaching every compute unit.
  for (; items > 1 && walk.elements() < 4 * compute_units(gpu) * per_item * items; items /= 2)
    width = std::min<int64_t>(width, 32);
  Config config{{"strategy", "vectorized"}, {"workgroup", workgroup}, {"items", items}, {"tile_width", width}};
  for (; cross && items > 0; items /= 2) {
    // If the cross axis is shorter than the tile's side, widen the tile to keep its area.
    const int64_t wide_enough = std::max(width, per_item * items / power_of_two_from(walk.axes[*cross].extent));
    Config tiles{{"strategy", "conflict_free"},
                 {"workgroup", workgroup},
                 {"items", items},
                 {"tile_width", std::min(wide_enough, power_of_two_from(walk.axes.front().extent))}};
    if (shared_bytes(Launch(tiles, element_bytes), walk, element_bytes) <= gpu.shared_memory_bytes) return tiles;
  }
  return config;
}

Choice choose_on(const Gpu& gpu, const Op& op, Problem problem, const PlanOptions& options) {
  problem.device = device_name(gpu.info());
  return profile_of(gpu.context()).choose(op, std::move(problem), options);
}

std::optional<std::string> check_workgroup_knobs(const GpuInfo& gpu, const Config& config, int64_t max_items) {
  if (auto reason = not_power_of_two(config, "workgroup", least_workgroup, workgroup_up_to(gpu, 1024))) return reason;
  return not_power_of_two(config, "items", 1, max_items);
}

std::optional<std::string> check_elementwise_knobs(const GpuInfo& gpu, const Walk& walk, int element_bytes,
                                                   const Config& config) {
  if (auto reason = not_among(config, "strategy", strategy_names())) return reason;
  if (auto reason = check_workgroup_knobs(gpu, config, 16)) return reason;
  if (auto reason = not_power_of_two(config, "tile_width", 1, 4096)) return reason;
  const int64_t needed = shared_bytes(Launch(config, element_bytes), walk, element_bytes);
  if (needed <= gpu.shared_memory_bytes) return std::nullopt;
  return fmt::format("these tiles need {} bytes of shared memory, and {} has {}", needed, gpu.name,
                     gpu.shared_memory_bytes);
}

}  // namespace tftune::vulkan
