// The knobs that the GPU's elementwise ops, binary and permute, share: their meaning, defaults and limits.
#pragma once

#include "problem/op.hpp"
#include "problem/walk.hpp"
#include "tftune/gpu.hpp"

namespace tftune::vulkan {

/// Each has a shader of the same name.
enum class Strategy { linear, tiled, vectorized, conflict_free, adaptive };

const std::vector<Config::mapped_type>& strategy_names();

/// Elements in one wide access: 16 bytes, or four of the small types.
constexpr int64_t pack_lanes(int element_bytes) { return element_bytes == 8 ? 2 : 4; }

/// A config's knobs, parsed. Its numbers are powers of two.
struct Launch {
  Launch(const Config& config, int element_bytes);

  bool uses_tiles() const { return strategy == Strategy::tiled || strategy == Strategy::conflict_free; }

  Strategy strategy;
  int64_t workgroup;
  int64_t items;
  int64_t tile_x;      ///< Along the output's fastest axis.
  int64_t tile_y;      ///< Along the cross axis.
  int64_t tile_pitch;  ///< conflict_free only: tile_y and its padding.
};

std::vector<KnobSpec> elementwise_knobs();

/// `arithmetic_bound` work gets more items a thread, whose instructions overlap.
Config default_elementwise_config(const GpuInfo& gpu, const Walk& walk, int element_bytes,
                                  bool arithmetic_bound = false);

std::optional<std::string> check_elementwise_knobs(const GpuInfo& gpu, const Walk& walk, int element_bytes,
                                                   const Config& config);

/// The config for a problem on this device.
Choice choose_on(const Gpu& gpu, const Op& op, Problem problem, const PlanOptions& options);

/// Checks "workgroup" and "items", which every GPU op has.
std::optional<std::string> check_workgroup_knobs(const GpuInfo& gpu, const Config& config, int64_t max_items);

/// The largest legal workgroup of up to `wanted` threads, which is a power of two.
int64_t workgroup_up_to(const GpuInfo& gpu, int64_t wanted);

/// The device's compute units, or a usual number if the driver does not tell.
inline int64_t compute_units(const GpuInfo& gpu) { return gpu.compute_units > 0 ? gpu.compute_units : 32; }

}  // namespace tftune::vulkan
