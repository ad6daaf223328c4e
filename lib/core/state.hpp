// What a Context holds, and the calls through which plans get their configs and their GPU.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "core/op.hpp"
#include "core/plan_cache.hpp"
#include "machine/isa.hpp"
#include "profile/profile.hpp"
#include "tftune/context.hpp"

namespace tftune {

namespace vulkan {
class Device;
}

/// A profile as one context holds it: only the sections that may serve its devices.
struct LoadedProfile {
  Profile profile{};
  std::string origin{};  ///< The file's name, for messages; empty if no profile was found.
  /// The user named it, and has not yet heard that it is for other hardware.
  bool requested = false;
};

struct Context::State {
  explicit State(const ContextOptions& options);

  /// The config for a problem: the caller's knobs over the profile's, over the default's. The problem need not be
  /// canonical, and its threads and cache are replaced as `options` says, with `usual_cache` where it says nothing.
  Choice choose(const Op& op, Problem problem, const PlanOptions& options, CacheState usual_cache = CacheState::hot);

  /// The machine with its GPUs, which are detected at the first call.
  const Machine& machine_with_gpus();

  /// The machine as far as this problem needs it.
  const Machine& machine_for(const Problem& problem) { return on_gpu(problem) ? machine_with_gpus() : cpu_machine; }

  /// "gpu" is the best hardware GPU and "gpu:N" any usable device. Throws, with the cause, if there is none.
  const GpuInfo& find_gpu(const std::string& device);

  /// Whether this context opened the device, as opposed to borrowing a host program's.
  bool opened(const vulkan::Device& device);

  /// The profile in use now. It stays whole for its holder when another is loaded.
  std::shared_ptr<const LoadedProfile> loaded_profile() const;

  /// Reads the profile that the options name or that the search finds. False, after a warning, if it cannot be read.
  bool load_profile(const ContextOptions& options);
  void replace_profile(LoadedProfile loaded);

  /// From now on, chooses configs as `machine` would, even if it has more than this one. No plan may then be made.
  void stand_in_for(const Machine& machine);

  /// Tells the host once, or throws in strict mode.
  void warn(const std::string& message);

  Machine cpu_machine;  ///< Without GPUs.
  Isa isa;
  int threads;

  /// Devices that are open, by index; only the Vulkan layer looks inside.
  std::map<int, std::shared_ptr<vulkan::Device>> devices;
  std::mutex devices_mutex;

  PlanCache plans;

 private:
  std::optional<LoadedProfile> read_or_warn(const ContextOptions& options);

  std::shared_ptr<const LoadedProfile> profile_ = std::make_shared<LoadedProfile>();
  mutable std::mutex profile_mutex_;

  bool strict_;
  std::function<void(const std::string&)> on_warning_;
  std::set<std::string> warned_;
  std::mutex warned_mutex_;

  std::optional<Machine> full_machine_;
  std::string no_gpu_cause_;
  std::once_flag gpus_detected_;
};

}  // namespace tftune
