// The profile from which a context's plans take their configs, and the warnings about it.
#pragma once

#include <set>

#include "profile/profile.hpp"
#include "runtime/devices.hpp"
#include "tftune/context.hpp"

namespace tftune {

/// Only the sections that may serve the context's devices.
struct LoadedProfile {
  Profile profile{};
  std::string origin{};  ///< The file's name, for messages; empty if no profile was found.
  /// The user named it, and has not yet been told that it is for other hardware.
  bool requested = false;
  std::string fault{};  ///< Why there is no profile, if one was to be read.
};

/// Safe to use from many threads.
class ActiveProfile {
 public:
  /// Starts empty. The options say how to warn. The devices must outlive it.
  ActiveProfile(const Devices& devices, const ContextOptions& options)
      : devices_(devices), strict_(options.strict), on_warning_(options.on_warning) {}

  /// Changes to the profile that the options name, or else to the one found in the usual places. If that cannot be
  /// read, nothing changes: it throws if the profile is `required`, and else warns and returns false.
  bool load(const ContextOptions& options, bool required = false);
  void replace(LoadedProfile loaded);

  /// The result stays valid when another profile is loaded.
  std::shared_ptr<const LoadedProfile> current() const;

  /// The caller's knobs over the profile's, over the default's. The problem need not be canonical. Its threads and
  /// cache state come from `options`.
  Choice choose(const Op& op, Problem problem, const PlanOptions& options);

  /// Tells the host program, once for each message; in strict mode it throws.
  void warn(const std::string& message);

 private:
  const Devices& devices_;
  bool strict_;
  std::function<void(const std::string&)> on_warning_;

  mutable ForkSafeMutex mutex_;
  std::shared_ptr<const LoadedProfile> current_ = std::make_shared<LoadedProfile>();
  std::set<std::string> warned_;
};

}  // namespace tftune
