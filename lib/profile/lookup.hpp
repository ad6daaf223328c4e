// Finds the entry that serves a problem: its own, else the nearest that is known to help at this shape.
#pragma once

#include "problem/op.hpp"
#include "profile/position.hpp"
#include "profile/profile.hpp"

namespace tftune {

struct Lookup {
  Choice choice;
  const Entry* entry = nullptr;        ///< Null if the default serves.
  const Hardware* hardware = nullptr;  ///< That of the entry's section.
  Config defaults{};
  /// Why the problem's own entry was passed over; empty if it was not.
  std::string fault{};
  std::string stale{};  ///< As why_stale, for `entry`.
};

/// The problem is canonical. With `any_cache`, a cold entry counts as exact for a hot problem too.
Lookup look_up(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem,
               bool any_cache = false);

/// Whether an entry serves the problem, or differs from it in one extent only, within the cut-off. A problem that is
/// covered may get the default even so.
bool covers(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem);

/// The config of the nearest entry, whether or not that serves the problem: a first guess for a search.
std::optional<Config> nearest_config(const Profile& profile, const Machine& machine, const Op& op,
                                     const Problem& problem);

/// The hardware that a problem runs on.
Hardware hardware_of(const Machine& machine, const Problem& problem);

/// The GPU's driver; empty for a problem on the CPU.
std::string driver_of(const Machine& machine, const Problem& problem);

/// Why an entry may no longer be the best; empty if nothing changed. `driver` is the present one, or empty for a CPU.
std::string why_stale(const Entry& entry, const Op& op, const std::string& driver);

/// The optional parts of the evidence in words, such as what was timed in the problem's place; often empty.
std::string remarks_on(const Evidence& evidence);

/// The entry's config as this problem, whose default config is `defaults`, would run it.
Config adapt(const Machine& machine, const Op& op, const Entry& entry, const Problem& problem, const Config& defaults);

/// The lines of Op::describe for every op, on this machine with this profile.
std::string describe_thresholds(const Machine& machine, const Profile& profile, int threads);

}  // namespace tftune
