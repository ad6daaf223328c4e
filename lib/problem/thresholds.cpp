#include "problem/thresholds.hpp"

namespace tftune {

std::string crossover(int64_t least, int64_t most, const std::function<bool(int64_t)>& holds) {
  int64_t from = 2 * most;
  while (from > least && holds(from / 2)) from /= 2;
  return from > most ? "over " + format_count(most) : format_count(from);
}

std::string threads_pay_from(const Chooser& choose) {
  const auto threaded = [&](int64_t n) { return int_knob(choose({.shape = {{"n", {n}}}}), "threads") > 1; };
  constexpr int64_t most = 512 * mebi;
  return threaded(most) ? "threads pay from " + crossover(kibi, most, threaded) + " elements" : "threads never pay";
}

}  // namespace tftune
