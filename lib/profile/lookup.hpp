// Finds the entry that serves a problem: the exact one, else the nearest whose config is legal for this call.
#pragma once

#include "problem/op.hpp"
#include "profile/profile.hpp"

namespace tftune {

/// An entry serves no problem that is more than this factor away in any one dimension.
constexpr double nearest_cutoff = 4;

struct Lookup {
  Choice choice;
  const Entry* entry = nullptr;        ///< Null if the default serves.
  const Hardware* hardware = nullptr;  ///< That of the entry's section.
  Config defaults{};
  /// Why the problem's own entry was passed over; empty if it was not.
  std::string fault{};
  std::string stale{};  ///< As why_stale, for `entry`.
};

/// The problem is canonical. With `any_cache`, an entry for the other cache state still counts as exact.
Lookup look_up(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem,
               bool any_cache = false);

/// The hardware that a problem runs on.
Hardware hardware_of(const Machine& machine, const Problem& problem);

/// The GPU's driver; empty for a problem on the CPU.
std::string driver_of(const Machine& machine, const Problem& problem);

/// Why an entry may no longer be the best; empty if nothing changed. `driver` is the present one, or empty for a CPU.
std::string why_stale(const Entry& entry, const Op& op, const std::string& driver);

/// The optional parts of the evidence in words, such as what was timed in the problem's place; often empty.
std::string remarks_on(const Evidence& evidence);

/// The entry's config as this problem would run it: knobs that it lacks from the default, threads within the budget.
Config adapt(const Entry& entry, const Problem& problem, const Config& defaults);

/// The lines of Op::describe for every op, on this machine with this profile.
std::string describe_thresholds(const Machine& machine, const Profile& profile, int threads);

}  // namespace tftune
