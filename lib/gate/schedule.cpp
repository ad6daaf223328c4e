#include "gate/schedule.hpp"

#include <cmath>

#include "tune/measure/statistics.hpp"

namespace tftune {
namespace {

/// Later rounds in turns have no say.
constexpr size_t most_trial_rounds = 8;

/// If every round in turns is further than this from the ratio together, and on the same side, the two measure
/// different things. Noise alone does that to so many rounds in a row less than once in a hundred times.
constexpr double most_disagreement = 0.1;
constexpr size_t rounds_to_disagree = 6;

/// A larger growth of the working set may cross the size of a cache.
constexpr double most_memory_growth = 1.25;

double log_ratio(const ReadingPair& readings) { return std::log(readings[1].ns / readings[0].ns); }

}  // namespace

std::string Scheduler::objection(std::span<const ReadingPair> turns) const {
  if (!turns.front()[0].usage || !turns.front()[1].usage) return "its times are not CPU times";
  for (const GateSide side : candidate_first) {
    const std::string who = side_name(side);
    size_t busy_runs = 0;
    for (const ReadingPair& readings : turns) {
      const Usage usage = readings[side].usage.value_or(Usage{.parallel = true});
      if (usage.parallel) return who + " uses several CPUs";
      if (usage.written_bytes > 0) return who + " writes to a file";
      // On a busy machine wall time exceeds CPU time even without a wait, so either of the two is evidence enough.
      const bool clocks_agree = std::abs(usage.wall_ns / usage.cpu_ns - 1) < std::min(threshold_ / 4, 0.01);
      busy_runs += usage.waits <= 0 || clocks_agree ? 1 : 0;
    }
    if (2 * busy_runs < turns.size()) return who + " waits";
  }
  const auto [least, most] = std::minmax(turns.front()[0].peak_bytes, turns.front()[1].peak_bytes);
  if (static_cast<double>(most) > most_memory_growth * static_cast<double>(least) && least + most > cache_bytes_ / 2)
    return "one side takes more memory, and might push the other out of the cache";
  return "";
}

bool Scheduler::wants_together() const {
  if (asked_ == Schedule::turns || turns_.empty() || !ruled_out_.empty()) return false;
  if (asked_ == Schedule::together) return turns_.front()[0].usage && turns_.front()[1].usage;
  return agreed_ || objection(turns_).empty();
}

void Scheduler::add_turns(const ReadingPair& readings, bool shared) {
  const bool unclear = asked_ == Schedule::automatic && shared && readings[0].usage && readings[1].usage &&
                       readings[0].usage->of_process && !objection({&readings, 1}).empty();
  if (!unclear && turns_.size() < most_trial_rounds) turns_.push_back(readings);
  needs_own_run_ = (unclear || failed_together_) && (turns_.empty() || wants_together());
}

void Scheduler::fail_together(bool shared) {
  if (!shared || failed_together_) rule_out("the two sides fail when they run at once");
  failed_together_ = true;
}

bool Scheduler::add_together(const ReadingPair& readings) {
  needs_own_run_ = failed_together_ = false;
  if (agreed_ || asked_ == Schedule::together) return true;
  together_logs_.push_back(log_ratio(readings));
  const auto all_off = [&, together = median(together_logs_)](double sign) {
    return std::ranges::all_of(
        turns_, [&](const ReadingPair& alone) { return sign * (log_ratio(alone) - together) > most_disagreement; });
  };
  agreed_ = !all_off(1) && !all_off(-1);
  if (!agreed_ && turns_.size() >= rounds_to_disagree)
    rule_out("run together, the two sides change each other's times");
  return agreed_;
}

std::string Scheduler::note() const {
  if (asked_ == Schedule::turns || turns_.empty()) return "";
  const std::string reason = !ruled_out_.empty() ? ruled_out_ : agreed_ ? "" : objection(turns_);
  return reason.empty() || !wants_together() ? reason : "CPU time may hide a change, since " + reason;
}

}  // namespace tftune
