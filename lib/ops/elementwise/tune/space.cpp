#include "ops/elementwise/tune/space.hpp"

#include <algorithm>

#include "tune/measure/trial_device.hpp"

namespace tftune::vulkan {
namespace {

Config launch_config(const char* strategy, int64_t workgroup, int64_t items) {
  return {{"strategy", strategy}, {"workgroup", workgroup}, {"items", items}};
}

Config tile_config(const char* strategy, int64_t workgroup, int64_t items, int64_t width) {
  Config config = launch_config(strategy, workgroup, items);
  config["tile_width"] = width;
  return config;
}

/// What libraries commonly hard-code. It looks at the shape and never at the strides.
Config rule_of_thumb(int64_t elements, std::span<const int64_t> shape, int element_bytes) {
  const int64_t rows = shape.size() < 2 ? 1 : shape[shape.size() - 2];
  if (elements > 1'000'000) return launch_config("vectorized", 64, 1);
  if (rows > 16 && shape.back() > 16) return tile_config("tiled", element_bytes == 8 ? 128 : 256, 1, 16);
  if (elements < 1024 || rows == 1) return launch_config("linear", 64, 1);
  return launch_config("adaptive", 256, 1);
}

}  // namespace

std::vector<Knob> elementwise_space(const Walk& walk) {
  std::vector<Knob> knobs{
      {"strategy", strategy_names()}, {"workgroup", {64, 128, 256, 512, 1024}}, {"items", {1, 2, 4, 8}}};
  // Without a transposed input, tiles only add work, whatever their shape.
  if (walk.cross_axis()) knobs.push_back({"tile_width", {4, 16, 32, 64, 128, 256}});
  return knobs;
}

std::vector<Config> elementwise_seeds(const Walk& walk, std::span<const int64_t> shape, int element_bytes) {
  return {rule_of_thumb(walk.elements(), shape, element_bytes),
          tile_config("conflict_free", 256, 1, 32),  // The usual 32x8 threads.
          launch_config("linear", 256, 4),
          tile_config("tiled", 256, 4, walk.cross_axis() ? 16 : 32),
          launch_config("vectorized", 256, 2),
          launch_config("adaptive", 256, 2)};
}

double ElementwiseTunable::footprint_bytes(const Machine& machine, const Problem& problem) const {
  const double bytes = work(problem).bytes;
  return on_gpu(problem) ? gpu_footprint_bytes(problem, bytes) : bytes * rotation_copies(machine.cpu, problem, bytes);
}

Problem ElementwiseTunable::slice(const Problem& whole, double fraction) const {
  Problem problem = whole;
  int64_t& longest = *std::ranges::max_element(problem.shape.at("dims"));
  // Keep the remainder modulo 64, since it decides whether accesses can be wide.
  longest = std::min(longest, round_up(std::max<int64_t>(1, longest * fraction), 64) + longest % 64);
  problem.cache = CacheState::cold;  // The whole problem exceeds every cache, so its slice must run cold too.
  return problem;
}

}  // namespace tftune::vulkan
