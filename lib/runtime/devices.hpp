// The hardware that a context or a command works with. GPUs are detected, and opened, only when they are asked for.
#pragma once

#include <memory>
#include <mutex>

#include "base/threads.hpp"
#include "machine/cpu.hpp"
#include "machine/isa.hpp"
#include "problem/op.hpp"

namespace tftune {

namespace vulkan {
class Device;
}

/// Safe to use from many threads.
class Devices {
 public:
  /// This machine's.
  Devices();

  /// The CPU is taken as it is, so it may be another machine's. A list of GPUs that is null is this machine's.
  explicit Devices(const CpuInfo& cpu, const std::vector<GpuInfo>* gpus = nullptr,
                   const std::vector<GpuInfo>* cuda_gpus = nullptr);

  const CpuInfo& cpu() const { return cpu_machine_.cpu; }

  /// Has the GPUs only if they are wanted, since detecting them can take half a second.
  const Machine& machine(bool with_gpus) const;

  /// Starts only the driver that the problem's device needs.
  const Machine& machine_for(const Problem& problem) const;

  /// "gpu" is the best hardware GPU and "gpu:N" any usable device. Throws, with the cause, if there is none.
  const GpuInfo& find_gpu(const std::string& device) const;

  /// "gpu" becomes "gpu:N", and "cuda" becomes "cuda:0". Throws, with the cause, if there is no such device.
  std::string resolve(const std::string& device) const;

  /// Each GPU is opened once, and stays open.
  std::shared_ptr<vulkan::Device> open(const std::string& device);

  /// False for a device that was imported from the application.
  bool opened(const vulkan::Device& device);

  /// The thread budget of a caller who asks for `wish` threads, or with 0 for the usual number.
  int budget_for(int wish) const;

  const Isa isa;
  int threads;       ///< The usual thread budget.
  int most_threads;  ///< What a caller may ask for. It is more than `threads` where OMP_NUM_THREADS has lowered that.

 private:
  /// The machine with some of its GPUs, which are detected at the first use unless they were given.
  struct Detected {
    std::optional<Machine> machine;
    std::string no_gpu_cause;
    std::once_flag once;
  };

  explicit Devices(const HostCpu& host);
  const Machine& detected(Detected& slot, void (*detect)(const Devices&, Machine&)) const;

  Machine cpu_machine_;
  mutable Detected vulkan_, cuda_, both_;

  std::map<int, std::shared_ptr<vulkan::Device>> open_;
  ForkSafeMutex open_mutex_;
};

}  // namespace tftune
