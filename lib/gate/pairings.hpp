// The four kinds of baseline.
#pragma once

#include <memory>

#include "gate/harness/program.hpp"
#include "gate/request.hpp"

namespace tftune {

struct GateSetting {
  const Context& context;  ///< With the candidate's profile.
  const GateRequest& request;
  double deadline;
};

/// Whether the selectors bring problems of their own, as opposed to narrowing a list that the baseline gives.
bool brings_problems(const Selection& selection);

/// Two builds as live workers; without `exe` the candidate is this one. Both look configs up in the request's profile,
/// or without one, each in its default profile.
std::unique_ptr<Pairing> pair_builds(const GateSetting& setting);

/// The configs that two profiles give, on the same buffers.
std::unique_ptr<Pairing> pair_profiles(const GateSetting& setting);

/// This build, and what `bench --json` saved. Each time counts relative to its calibration kernel.
std::unique_ptr<Pairing> pair_results(const GateSetting& setting);

struct CommandSetting {
  const GateRequest& request;
  std::array<ShellCommand, 2> commands;
  double deadline;
  int64_t cache_bytes;         ///< Of the outermost cache.
  std::set<std::string> only;  ///< The subjects to gate; empty for all.
};

/// Two shell commands.
std::unique_ptr<Pairing> pair_commands(const CommandSetting& setting);

}  // namespace tftune
