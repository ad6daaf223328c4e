#include "tune/search/tunable.hpp"

#include "machine/cpu.hpp"
#include "tune/search/search.hpp"

namespace tftune {

double Tunable::try_default(const Search& search) const {
  search.sampler.check(search.space.defaults);
  return usual_sample_seconds + 2e-9 * search.sampler.sample(search.space.defaults, usual_sample_seconds);
}

const Tunable& require_tunable(std::string_view op) {
  const Op* wanted = &require_op(op);
  return **std::ranges::find_if(all_tunables(), [&](const Tunable* tunable) { return &tunable->op() == wanted; });
}

Knob threads_knob(const Machine& machine, const Problem& problem) {
  const std::vector<int> counts = thread_candidates(machine.cpu, problem.threads);
  return {"threads", {counts.begin(), counts.end()}};
}

}  // namespace tftune
