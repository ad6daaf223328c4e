#include "tune/gate/pairing.hpp"

#include <array>

namespace tftune {

std::string to_string(Verdict verdict) {
  constexpr std::array names{"pass", "regression", "inconclusive", "wrong", "missing", "removed", "new", "unmeasured"};
  return names.at(static_cast<size_t>(verdict));
}

void Pairing::alternate(double seconds, const std::function<void(bool)>& round) {
  // Where one round is this slow, twice the blocks are worth more than balanced ones.
  constexpr double slow_round_seconds = 1;
  const double start = now();
  do {
    const bool candidate_first = toss();
    round(candidate_first);
    if (now() - start > seconds + slow_round_seconds) return;
    round(!candidate_first);
  } while (now() - start < seconds);
}

}  // namespace tftune
