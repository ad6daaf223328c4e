// The Budget of one problem in a run of `tftune tune`: a slot of time.
#pragma once

#include "tune/search/sequence.hpp"

namespace tftune {

class SlotBudget final : public Budget {
 public:
  /// The slot ends at the deadline of `times`.
  SlotBudget(Sampler& sampler, const SamplingRules& rules, double seconds, double longest_confirm,
             const ConfirmTimes& times)
      : sampler_(sampler),
        rules_(rules),
        seconds_(seconds),
        confirm_seconds_(std::min(0.3 * seconds, longest_confirm)),
        times_(times) {
    times_.rounds = rules.rounds;
    times_.retry_until = times.deadline;
  }

  double end() override { return times_.retry_until; }

  bool explore(const Search& search, double sample_seconds) override {
    const double least = least_blocks * std::max(times_.refresh_seconds + 2 * times_.rounds * sample_seconds,
                                                 times_.quota_period_seconds);
    confirm_seconds_ = std::max(confirm_seconds_, least);
    times_.sample_seconds = sample_seconds;
    search.control.deadline = [this, least, &search](const Config& best) {
      const bool only_default = best == search.space.defaults && !search.state.stored;
      // On a disturbed machine, leave time to measure blocks again.
      const double kept = (only_default ? least : confirm_seconds_) * (search.state.disturbance ? 2 : 1);
      return end() - std::min(kept, 0.6 * seconds_);
    };
    // A sample that may take any time is cut off at the end of the slot, and what was found before it stands.
    if (rules_.own_timeouts) sampler_.stop_at(end());
    try {
      seconds_ / sample_seconds >= rules_.fewest_samples_to_race ? race(search) : screen(search);
    } catch (const Stopped& stop) {
      if (stop.interrupted || !rules_.own_timeouts) throw;
      return true;
    }
    return search.state.history.size() > 1 || search.state.exhausted;
  }

  std::optional<ConfirmTimes> confirmation(const Search& /*search*/) override {
    if (rules_.own_timeouts) sampler_.stop_at(INFINITY);
    times_.deadline = std::min(end(), steady_seconds() + confirm_seconds_);
    return times_;
  }

 private:
  Sampler& sampler_;
  SamplingRules rules_;
  double seconds_;
  double confirm_seconds_;
  ConfirmTimes times_;
};

}  // namespace tftune
