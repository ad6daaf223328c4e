#include "vulkan/strategy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/state.hpp"

namespace tftune::vulkan {
namespace {

constexpr int64_t least_workgroup = 8;

int64_t power_of_two_from(int64_t value) { return std::bit_ceil<uint64_t>(value); }

std::optional<std::string> not_power_of_two(const Config& config, const std::string& knob, int64_t low, int64_t high) {
  const int64_t value = int_knob(config, knob);
  if (value >= low && value <= high && std::has_single_bit<uint64_t>(value)) return std::nullopt;
  return fmt::format("{} must be a power of two from {} to {}; got {}", knob, low, high, value);
}

int64_t shared_bytes(const Launch& launch, const Walk& walk, int element_bytes) {
  if (!launch.uses_tiles()) return 0;
  const int64_t word = std::max(element_bytes, 4);
  // An input that has no tile still declares one element.
  if (launch.strategy == Strategy::tiled) return word * (walk.inputs * launch.tile_x * launch.tile_y + 2 - walk.inputs);
  const bool both = walk.pattern(1) == Pattern::transposed && walk.pattern(2) == Pattern::transposed;
  return word * (both ? 2 * launch.tile_x * launch.tile_pitch : launch.tile_x * launch.tile_pitch + 1);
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

Config default_elementwise_config(const GpuInfo& gpu, const Walk& walk, int element_bytes) {
  const auto cross = walk.cross_axis();
  const int64_t workgroup = workgroup_up_to(gpu, 128);
  const int64_t per_item = workgroup * pack_lanes(element_bytes);
  int64_t items = cross || element_bytes < 4 ? 2 : 1;
  // A small tensor gains more from reaching every compute unit.
  while (items > 1 && walk.elements() < 4 * compute_units(gpu) * per_item * items) items /= 2;
  Config config{{"strategy", cross ? "conflict_free" : "vectorized"},
                {"workgroup", workgroup},
                {"items", items},
                {"tile_width", 32}};
  for (; cross; config["items"] = items /= 2) {
    // About square, unless an axis is too short to fill its side.
    const int64_t area = per_item * items;
    const int64_t wanted =
        std::max<int64_t>(area >= 4096 ? 64 : 32, area / power_of_two_from(walk.axes[*cross].extent));
    config["tile_width"] = std::min(wanted, power_of_two_from(walk.axes.front().extent));
    if (shared_bytes(Launch(config, element_bytes), walk, element_bytes) <= gpu.shared_memory_bytes) break;
    if (items == 1) {
      config["strategy"] = "linear";
      break;
    }
  }
  return config;
}

Choice choose_on(const Gpu& gpu, const Op& op, Problem problem, const PlanOptions& options) {
  problem.device = fmt::format("gpu:{}", gpu.info().index);
  return gpu.context().state().choose(op, std::move(problem), options);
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
