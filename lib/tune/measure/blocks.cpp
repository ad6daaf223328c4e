#include "tune/measure/blocks.hpp"

namespace tftune {
namespace {

struct WatchedBlock {
  Rounds rounds{};
  std::optional<Conditions> conditions{};
};

/// Costs that repeat to the last bit are counts, not times, and no load changes them.
bool repeat_exactly(const std::vector<WatchedBlock>& blocks) {
  size_t rounds = 0;
  for (const WatchedBlock& block : blocks) {
    for (const std::vector<double>& round : block.rounds) {
      if (round != blocks.front().rounds.front()) return false;
      ++rounds;
    }
  }
  return rounds > 1;
}

}  // namespace

MeasuredBlocks measure_blocks(Sampler& sampler, const BlockPlan& plan,
                              const std::function<void(size_t left, Rounds& rounds)>& take) {
  std::vector<WatchedBlock> blocks;
  size_t quiet = 0;
  const auto should_retry = [&] {
    return quiet < plan.fewest && !repeat_exactly(blocks) && (blocks.size() < 2 || sampler.now() < plan.retry_until);
  };
  sampler.take_conditions();
  for (bool stopped = false; !stopped && (blocks.size() < plan.wanted || should_retry());) {
    WatchedBlock block;
    try {
      take(plan.wanted - std::min(blocks.size(), plan.wanted - 1), block.rounds);
    } catch (const Stopped& stop) {
      if (stop.interrupted || blocks.size() + (block.rounds.empty() ? 0 : 1) < 2) throw;
      stopped = true;
    }
    if (block.rounds.empty()) continue;
    block.conditions = sampler.take_conditions();
    quiet += sampler.doubts(block.conditions) ? 0 : 1;
    blocks.push_back(std::move(block));
  }

  const bool exact = repeat_exactly(blocks);
  if (!exact && quiet < blocks.size()) {
    std::ranges::sort(blocks, {},
                      [](const WatchedBlock& block) { return block.conditions.value_or(Conditions{}).worst(); });
    blocks.resize(std::min(blocks.size(), std::max(quiet, plan.fewest)));
  }
  MeasuredBlocks result;
  std::vector<Conditions> watched;
  for (WatchedBlock& block : blocks) {
    result.samples.start_block();
    for (std::vector<double>& round : block.rounds) result.samples.add_round(std::move(round));
    if (block.conditions) watched.push_back(exact ? Conditions{} : *block.conditions);
  }
  if (!watched.empty()) result.conditions = mean(watched);
  return result;
}

}  // namespace tftune
