// The last word on a problem: the search's nominee meets the default and the stored config on fresh samples.
#pragma once

#include <optional>

#include "profile/profile.hpp"
#include "tune/history.hpp"
#include "tune/sampler.hpp"

namespace tftune {

/// A smaller gain than this is a tie, however certain.
constexpr double tie_band = 0.02;

constexpr int least_blocks = 4;
constexpr int least_rounds = 3;

struct Finalists {
  Config defaults;
  std::optional<Config> stored;  ///< What the profile holds now.
  Config nominee;
};

struct Confirmed {
  Config config;
  Evidence evidence;
};

struct ConfirmTimes {
  double deadline;         ///< On the sampler's clock. least_blocks of `rounds` are taken even past it.
  double refresh_seconds;  ///< What one Sampler::refresh costs.
  double quota_period_seconds = 0;
  int rounds = least_rounds;  ///< The fewest in a block.
};

/// The nominee must beat both others beyond the tie band, with an interval that excludes a tie. Else the stored config
/// stays while it is no slower than the default, so that choices do not flap from run to run.
Confirmed confirm(Sampler& sampler, const Finalists& finalists, const ConfirmTimes& times, std::mt19937_64& random);

/// As confirm(), but a finalist that fails only now is entered in the history and dropped, unless it is the default.
Confirmed confirm_surviving(Sampler& sampler, Finalists finalists, const ConfirmTimes& times, std::mt19937_64& random,
                            History& history);

}  // namespace tftune
