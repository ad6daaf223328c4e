#include "runtime/devices.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "machine/limits.hpp"
#include "vulkan/device.hpp"

namespace tftune {
namespace {

/// hwloc takes a lock of its own, and so does the first call of all_ops(). A forked child must find neither taken.
CpuInfo detect_cpu_between_forks() {
  static auto* mutex = new ForkSafeMutex;
  const std::scoped_lock lock(*mutex);
  all_ops();
  return detect_cpu();
}

}  // namespace

Devices::Devices() : Devices(detect_cpu_between_forks()) {
  most_threads = std::min(cpu().logical_cpus, tftune::most_threads(read_cgroup_limits()));
}

Devices::Devices(const CpuInfo& cpu, const std::vector<GpuInfo>* gpus)
    : isa(kernel_isa(cpu)), threads(cpu.usable_threads), most_threads(threads), cpu_machine_{.cpu = cpu} {
  if (gpus != nullptr) full_machine_ = {cpu, *gpus};
}

const Machine& Devices::machine(bool with_gpus) const {
  if (!with_gpus) return cpu_machine_;
  std::call_once(gpus_detected_, [&] {
    if (full_machine_) return;
    full_machine_ = cpu_machine_;
    try {
      full_machine_->gpus = detect_gpus();
    } catch (const Error& error) {
      no_gpu_cause_ = error.what();
    }
  });
  return *full_machine_;
}

const GpuInfo& Devices::find_gpu(const std::string& device) const {
  const Machine& machine = this->machine(true);
  if (machine.gpus.empty()) {
    fail(ErrorKind::unavailable, "no GPU: {}", no_gpu_cause_.empty() ? "Vulkan reports no device" : no_gpu_cause_);
  }
  const auto rank = [](const GpuInfo& gpu) {
    return std::tuple(!gpu.software, gpu.unusable.empty(), gpu.type == "discrete", gpu.memory_bytes);
  };
  const Problem on_device{.device = device};
  const GpuInfo& gpu = device == "gpu" ? *std::ranges::max_element(machine.gpus, {}, rank) : gpu_of(machine, on_device);
  if (device == "gpu" && gpu.software) {
    fail(ErrorKind::unavailable, "no hardware GPU: {} is a software device, which runs only when named as gpu:{}",
         gpu.name, gpu.index);
  }
  if (!gpu.unusable.empty()) fail(ErrorKind::unavailable, "{} is not usable: {}", gpu.name, gpu.unusable);
  return gpu;
}

std::shared_ptr<vulkan::Device> Devices::open(const std::string& device) {
  const GpuInfo& gpu = find_gpu(device);
  if (const std::scoped_lock lock(open_mutex_); open_.contains(gpu.index)) return open_.at(gpu.index);
  // Outside the lock, since a driver may fork. If two threads get here, one of their devices is dropped.
  const std::shared_ptr<vulkan::Device> opened = vulkan::open_device(gpu);
  const std::scoped_lock lock(open_mutex_);
  return open_.try_emplace(gpu.index, opened).first->second;
}

bool Devices::opened(const vulkan::Device& device) {
  const std::scoped_lock lock(open_mutex_);
  return std::ranges::any_of(open_, [&](const auto& one) { return one.second.get() == &device; });
}

int Devices::budget_for(int wish) const {
  if (wish < 0) reject("threads must be at least 1, or 0 for all; got {}", wish);
  return wish == 0 ? threads : std::min(std::max(threads, most_threads), wish);
}

}  // namespace tftune
