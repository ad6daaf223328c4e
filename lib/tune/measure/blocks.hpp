// Takes blocks of rounds, and takes a block again if the machine was disturbed during it.
#pragma once

#include "tune/measure/sampler.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune {

/// For each round, one time for each side.
using Rounds = std::vector<std::vector<double>>;

struct BlockPlan {
  size_t wanted;       ///< This many blocks are taken in any case.
  size_t fewest;       ///< More are taken until this many were quiet...
  double retry_until;  ///< ...or until this time on the sampler's clock.
};

struct MeasuredBlocks {
  PairedSamples samples;
  std::optional<Conditions> conditions;  ///< The mean over those blocks; nothing if the sampler does not watch.
};

/// Keeps the quiet blocks, or if those are too few, the plan's fewest that were least disturbed. `take` adds the rounds
/// of one block, and is told how many of the wanted blocks are left, itself included. If time runs out (Stopped), two
/// blocks are enough.
MeasuredBlocks measure_blocks(Sampler& sampler, const BlockPlan& plan,
                              const std::function<void(size_t left, Rounds& rounds)>& take);

}  // namespace tftune
