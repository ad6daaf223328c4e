// A Context holds the machine, the thread budget and the profile from which plans take their configs.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tftune/machine.hpp"
#include "tftune/problem.hpp"

namespace tftune {

struct ContextOptions {
  /// The profile to load. Without it or `profile_text`: the file that TFTUNE_PROFILE names, else the user's
  /// ($XDG_CONFIG_HOME/tftune/profile.json), else the installed ones.
  std::filesystem::path profile{};
  std::optional<std::string> profile_text{};  ///< A profile's JSON, in place of a file.
  bool use_profile = true;                    ///< False runs the defaults, whatever profile there is.
  bool strict = false;                        ///< Throw, in place of a warning, for a bad or foreign profile.
  int threads = 0;                            ///< The thread budget; 0 is all that the process may use.
  /// Stands in for detection. Kernels still use only the instructions and threads that this process has.
  std::optional<Machine> machine{};
  /// Hears of each trouble with the profile once. May be called from any thread that makes a plan.
  std::function<void(const std::string&)> on_warning{};
};

/// What a caller can say about one plan.
struct PlanOptions {
  Config config{};                    ///< Knobs that replace the looked-up ones. An illegal value throws.
  int threads = 0;                    ///< Lowers the context's thread budget; 0 keeps it.
  std::optional<CacheState> cache{};  ///< Unset: cold for packed weights, else whichever the profile has, hot first.
};

/// A handle: copies share one state, and every method is safe to call from many threads.
class Context {
 public:
  /// Detects the CPU and loads the profile. GPUs are left alone until one is asked for.
  explicit Context(const ContextOptions& options = {});

  const CpuInfo& cpu() const;

  /// The Vulkan devices; empty where there is no loader or driver.
  const std::vector<GpuInfo>& gpus() const;

  int threads() const;

  /// The config that a plan for this problem would get. Omitted attributes take their defaults.
  Choice choose(const Problem& problem) const;

  /// The machine, the profile in use and the thresholds that follow from both, as text for a log.
  std::string summary() const;

  struct State;
  /// For the library's own use.
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// A context with default options, made at the first call.
const Context& default_context();

/// The library's version, as in "0.1.0".
const char* version();

}  // namespace tftune
