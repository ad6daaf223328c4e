// Decides which config is stored: the search's nominee is timed against the default and the stored config, on fresh
// samples.
#pragma once

#include <optional>

#include "profile/profile.hpp"
#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"
#include "tune/search/history.hpp"

namespace tftune {

/// A smaller gain than this is a tie, however certain.
constexpr double tie_band = 0.02;

constexpr int least_blocks = 4;
constexpr int least_rounds = 3;

struct Finalists {
  Config defaults;
  std::optional<Config> stored;  ///< What the profile holds now.
  Config nominee;
  /// Ratios need costs above zero. If some are not, this is the size of a typical one, and they are compared as
  /// exp(cost / cost_scale), which keeps their order.
  double cost_scale = 0;
};

struct Confirmed {
  Config config;
  Evidence evidence;
};

struct ConfirmTimes {
  double deadline;         ///< On the sampler's clock. At least least_blocks blocks are taken, even past it.
  double refresh_seconds;  ///< What one Sampler::refresh costs.
  double quota_period_seconds = 0;
  int rounds = least_rounds;  ///< The fewest in a block.
  double retry_until = 0;     ///< Until then, a disturbed block is measured again.
  /// The chance that is allowed for a false gain over the default. It is less for one problem of many.
  double tail = usual_tail;
  /// A gain that is sure only at the usual level gets more blocks, if they fit before this time.
  double extend_until = 0;
  double sample_seconds = 0;  ///< What one sample takes, if that is known.
};

/// The nominee must beat both others beyond the tie band, with an interval that excludes a tie. Else the stored config
/// stays while it is no slower than the default, so that choices do not flap from run to run.
Confirmed confirm(Sampler& sampler, const Finalists& finalists, const ConfirmTimes& times, std::mt19937_64& random);

/// Takes the nominee on the costs in the history, without new samples.
Confirmed unconfirmed(const Finalists& finalists, const History& history);

/// One crash or failed run may be the machine's fault, so a stored config is dropped only when it has failed this
/// often. A wrong result needs no second try.
inline bool may_try_again(const CandidateFailure& failure, int failures) {
  return failures < 3 && failure.fault != Fault::wrong_result && failure.fault != Fault::illegal;
}

/// As confirm(), but a finalist that fails only now is entered in the history and dropped, unless it is the default.
Confirmed confirm_surviving(Sampler& sampler, Finalists finalists, const ConfirmTimes& times, std::mt19937_64& random,
                            History& history);

}  // namespace tftune
