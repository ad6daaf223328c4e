// What the trials of GPU ops share: timers, inputs made on the device, sampling of outputs, and the bandwidth limit.
// Nothing here moves a whole tensor to or from the host. Only the tuner uses it.
#pragma once

#include "tftune/gpu.hpp"
#include "tune/measure/trial.hpp"

namespace tftune::vulkan {

/// Random 64-bit words, of which `keep` picks bits and `force` sets bits.
struct RandomBits {
  uint64_t keep = UINT64_MAX;
  uint64_t force = 0;
};

/// The same bits for both halves of a word.
constexpr RandomBits for_32_bits(uint32_t keep, uint32_t force) {
  return {keep * uint64_t{0x100000001}, force * uint64_t{0x100000001}};
}

/// Every byte of an output that nothing has written. As a float of either size it is a NaN.
constexpr uint32_t poison_word = UINT32_MAX;

/// Rounds up to the size that trials give an array: whole 256-byte blocks, as an allocator would.
constexpr int64_t padded_bytes(int64_t bytes) { return round_up(bytes, 256); }

/// False for the CPU and for a software device, whose standard problems are smaller.
inline bool on_hardware_gpu(const Machine& machine, const Problem& problem) {
  return on_gpu(problem) && (problem.device == "gpu" || !gpu_of(machine, problem).software);
}

/// How many copies of `bytes` a trial rotates through: one when hot, else enough to exceed any GPU's cache.
int64_t gpu_rotation_copies(const Problem& problem, double bytes);

/// The memory of a trial with `bytes` in each copy, its bandwidth probes included.
double gpu_footprint_bytes(const Problem& problem, double bytes);

/// Buffers are of padded_bytes(). Timers are valid while this lives.
class TrialDevice {
 public:
  TrialDevice(const Context& context, const Problem& problem)
      : problem_(problem), gpu_(context, problem.device), commands_(gpu_) {}

  const Gpu& gpu() const { return gpu_; }

  /// Records with `record`, submits and waits.
  void run(const std::function<void(GpuCommands&)>& record);

  /// Builds the problem's plan while the device is kept busy. A driver lowers the clocks of a GPU that is mostly idle,
  /// as it is while pipelines compile: an H100 then ran at half speed and ranked configs differently.
  template <class Plan>
  Plan plan(const auto& description, const Config& config, const auto&... more) {
    std::optional<Plan> made;
    keep_busy_during([&] { made.emplace(gpu_, description, plan_options(problem_, config), more...); });
    return *made;
  }

  /// Device time of calls with a barrier between them. A call moves `bytes`, which bounds a submission's length.
  Timer timer(double bytes, std::function<void(GpuCommands&)> record);

  void fill_random(const GpuBuffer& buffer, uint32_t seed, RandomBits bits);

  /// The first and the last of `elements` that are all poison, if any is.
  std::vector<int64_t> find_poison(const GpuBuffer& buffer, int element_bytes, int64_t elements);

  /// The elements at `indices`, each in the low bytes of a word.
  std::vector<uint64_t> sample(const GpuBuffer& buffer, int element_bytes, std::span<const int64_t> indices);

  /// Copies, by shaders and by the transfer command, that read and write `bytes` in all within `working_set` bytes.
  std::vector<Timer> copy_probes(double bytes, double working_set);

 private:
  void keep_busy_during(const std::function<void()>& task);

  Problem problem_;
  Gpu gpu_;
  GpuCommands commands_;
  std::optional<GpuCommands> filler_;
  GpuBuffer found_;
};

}  // namespace tftune::vulkan
