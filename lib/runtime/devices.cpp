#include "runtime/devices.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "machine/cuda.hpp"
#include "machine/limits.hpp"
#include "vulkan/device.hpp"

namespace tftune {
namespace {

/// hwloc takes a lock of its own, and so does the first call of all_ops(). A forked child must find neither taken.
HostCpu detect_cpu_between_forks() {
  static auto* mutex = new ForkSafeMutex;
  const std::scoped_lock lock(*mutex);
  all_ops();
  return detect_host_cpu();
}

}  // namespace

Devices::Devices() : Devices(detect_cpu_between_forks()) {}
Devices::Devices(const HostCpu& host) : Devices(host.info) { most_threads = host.most_threads; }

Devices::Devices(const CpuInfo& cpu, const std::vector<GpuInfo>* gpus, const std::vector<GpuInfo>* cuda_gpus)
    : isa(kernel_isa(cpu)), threads(cpu.usable_threads), most_threads(threads), cpu_machine_{.cpu = cpu} {
  if (gpus != nullptr) vulkan_.machine = {.cpu = cpu, .gpus = *gpus};
  if (cuda_gpus != nullptr) cuda_.machine = {.cpu = cpu, .cuda_gpus = *cuda_gpus};
}

const Machine& Devices::detected(Detected& slot, void (*detect)(const Devices&, Machine&)) const {
  std::call_once(slot.once, [&] {
    if (slot.machine) return;
    try {
      detect(*this, slot.machine.emplace(cpu_machine_));
    } catch (const Error& error) {
      slot.no_gpu_cause = error.what();
    }
  });
  return *slot.machine;
}

const Machine& Devices::machine(bool with_gpus) const {
  if (!with_gpus) return cpu_machine_;
  return detected(both_, [](const Devices& devices, Machine& machine) {
    machine.gpus = devices.machine_for({.device = "gpu"}).gpus;
    machine.cuda_gpus = devices.machine_for({.device = "cuda"}).cuda_gpus;
  });
}

const Machine& Devices::machine_for(const Problem& problem) const {
  if (!on_gpu(problem)) return cpu_machine_;
  if (is_cuda(problem.device))
    return detected(cuda_, [](const Devices&, Machine& machine) { machine.cuda_gpus = cuda::detect_gpus(); });
  return detected(vulkan_, [](const Devices&, Machine& machine) { machine.gpus = detect_gpus(); });
}

std::string Devices::resolve(const std::string& device) const {
  if (!is_cuda(device)) return device == "cpu" ? device : device_name(find_gpu(device));
  const Problem on_device{.device = device == "cuda" ? "cuda:0" : device};
  const Machine& machine = machine_for(on_device);
  if (!cuda_.no_gpu_cause.empty()) fail(ErrorKind::unavailable, "no device '{}': {}", device, cuda_.no_gpu_cause);
  return cuda_device_name(gpu_of(machine, on_device));
}

const GpuInfo& Devices::find_gpu(const std::string& device) const {
  if (is_cuda(device))
    fail(ErrorKind::unavailable,
         "no device '{}' for tftune's own kernels, which run on Vulkan devices; name gpu or gpu:N", device);
  const Machine& machine = machine_for({.device = "gpu"});
  if (machine.gpus.empty()) {
    const std::string& cause = vulkan_.no_gpu_cause;
    fail(ErrorKind::unavailable, "no GPU: {}", cause.empty() ? "Vulkan reports no device" : cause);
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
