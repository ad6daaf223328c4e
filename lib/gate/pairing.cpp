#include "gate/pairing.hpp"

#include <algorithm>
#include <array>

namespace tftune {

std::string to_string(Verdict verdict) {
  constexpr std::array names{"pass",    "regression", "inconclusive", "wrong",      "missing", "accepted",
                             "removed", "excused",    "new",          "unmeasured", "skipped"};
  return names.at(static_cast<size_t>(verdict));
}

Conditions Pairing::alternate(double seconds, const std::function<void(SideOrder)>& round) {
  // After a round this slow, skip the round in reverse order: more blocks are worth more than balanced ones.
  constexpr double slow_round_seconds = 1;
  constexpr double crowded_seconds = 0.12;
  LoadMeter meter;
  const double start = now();
  // A busy machine slows rounds just when more are needed for an undisturbed sample, so allow time for three pairs.
  const auto enough = [&](int pairs) { return now() - start >= std::max(seconds, pairs < 3 ? crowded_seconds : 0); };
  for (int pairs = 0; pairs == 0 || !enough(pairs); ++pairs) {
    const SideOrder order = random_order();
    round(order);
    if (now() - start > seconds + slow_round_seconds) break;
    round({order[1], order[0]});
  }
  return meter.take();
}

}  // namespace tftune
