// A Context holds the machine, the thread budget, the profile from which plans take their configs, and the cache of
// plans behind the one-call forms.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tftune/machine.hpp"
#include "tftune/problem.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// Setting either limit to 0 turns the plan cache off.
struct PlanCacheLimits {
  int64_t entries = 256;
  int64_t bytes = int64_t{8} << 20;
};

/// Hits, misses, evictions and clears are counted since the context was created.
struct PlanCacheStatistics {
  int64_t entries = 0;
  int64_t retained_bytes = 0;  ///< Host memory of the plans and their keys.
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;  ///< Plans dropped to stay within the limits.
  int64_t clears = 0;     ///< Loading a profile counts as a clear.
};

struct ContextOptions {
  /// The profile to load. Without it or `profile_text`: the file that TFTUNE_PROFILE names, else the user's
  /// ($XDG_CONFIG_HOME/tftune/profile.json), else the installed ones.
  std::filesystem::path profile{};
  std::optional<std::string> profile_text{};  ///< A profile's JSON, in place of a file.
  bool use_profile = true;                    ///< False runs the defaults, whatever profile there is.
  bool strict = false;                        ///< Throw, not warn, if a profile is bad or for other hardware.
  int threads = 0;                            ///< The thread budget; 0 is all that the process may use.
  /// Replaces hardware detection. Kernels still use only the instructions and threads that this process has.
  std::optional<Machine> machine{};
  /// Called once for each distinct warning about the profile. May be called from any thread that makes a plan.
  std::function<void(const std::string&)> on_warning{};
  PlanCacheLimits plan_cache{};
};

/// The caller's overrides for one plan.
struct PlanOptions {
  Config config{};                    ///< Knobs that replace the looked-up ones. An illegal value throws.
  int threads = 0;                    ///< Lowers the thread budget, or overrides OMP_NUM_THREADS; 0 keeps it.
  std::optional<CacheState> cache{};  ///< Unset: cold for packed weights, else whichever the profile has, hot first.
};

/// A handle: copies share one state, and every method is safe to call from many threads.
class Context {
 public:
  /// Detects the CPU and loads the profile. GPUs are not detected or opened until first use.
  explicit Context(const ContextOptions& options = {});

  const CpuInfo& cpu() const;

  /// The Vulkan devices; empty where there is no loader or driver.
  const std::vector<GpuInfo>& gpus() const;

  int threads() const;

  /// The config that a plan for this problem would get. Omitted attributes take their defaults.
  Choice choose(const Problem& problem) const;

  /// The machine, the profile in use and the thresholds that follow from both, as text for a log.
  std::string summary() const;

  /// Replaces the profile and clears the plan cache. Existing plans keep their configs. A profile that cannot be
  /// read changes nothing: it gives a warning and false, or throws in strict mode.
  bool load_profile(const std::filesystem::path& file) const;
  bool load_profile_text(std::string_view json) const;

  PlanCacheLimits plan_cache_limits() const;
  /// Evicts at once what no longer fits.
  void set_plan_cache_limits(const PlanCacheLimits& limits) const;
  PlanCacheStatistics plan_cache_statistics() const;
  void clear_plan_cache() const;

  struct [[gnu::visibility("hidden")]] State;
  /// For the library's own use.
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// A context with default options, made at the first call.
const Context& default_context();

/// The profile that is read and written where none is named: the file in TFTUNE_PROFILE, else
/// $XDG_CONFIG_HOME/tftune/profile.json. It need not exist. Empty if the environment names no home.
std::filesystem::path usual_profile_path();

/// The library's version, as in "0.1.0".
const char* version();

}  // namespace tftune
#pragma GCC visibility pop
