// The hardware that a context or a command works with. GPUs are detected, and opened, only when they are asked for.
#pragma once

#include <memory>
#include <mutex>

#include "base/threads.hpp"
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

  /// The CPU is taken as it is, so it may be another machine's. If `gpus` is null, they are this machine's.
  explicit Devices(const CpuInfo& cpu, const std::vector<GpuInfo>* gpus = nullptr);

  const CpuInfo& cpu() const { return cpu_machine_.cpu; }

  /// Has the GPUs only if they are wanted, since detecting them can take half a second.
  const Machine& machine(bool with_gpus) const;
  const Machine& machine_for(const Problem& problem) const { return machine(on_gpu(problem)); }

  /// "gpu" is the best hardware GPU and "gpu:N" any usable device. Throws, with the cause, if there is none.
  const GpuInfo& find_gpu(const std::string& device) const;

  /// "gpu" becomes "gpu:N". Throws as find_gpu does.
  std::string resolve(const std::string& device) const {
    return device == "cpu" ? device : device_name(find_gpu(device));
  }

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
  Machine cpu_machine_;
  mutable std::optional<Machine> full_machine_;
  mutable std::string no_gpu_cause_;
  mutable std::once_flag gpus_detected_;

  std::map<int, std::shared_ptr<vulkan::Device>> open_;
  ForkSafeMutex open_mutex_;
};

}  // namespace tftune
