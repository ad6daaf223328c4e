#include "gate/net_effect.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace tftune {
namespace {

/// The interval's ends are those of all the problems at once, so it is wider than it need be.
Finding net_effect(Pairing& pairing, const std::vector<Finding>& findings, const std::string& group) {
  Finding net{.name = group};
  double total_ns = 0;
  Ratio sums{0, 0, 0};
  try {
    for (size_t index = 0; index < findings.size(); ++index) {
      const Subject& subject = pairing.subjects()[index];
      const Finding& finding = findings[index];
      if (subject.group != group) continue;
      if (!finding.ratio && subject.verdict != Verdict::pass) reject("{} was not compared", subject.name);
      const double ns =
          subject.calls * (finding.ratio ? typical_times(finding) : pairing.measure_block(index)).baseline_ns;
      const Ratio ratio = finding.ratio.value_or(Ratio{});
      total_ns += ns;
      sums = {sums.estimate + ns * ratio.estimate, sums.low + ns * ratio.low, sums.high + ns * ratio.high};
    }
    net.ratio = {sums.estimate / total_ns, sums.low / total_ns, sums.high / total_ns};
    net.blocks = {{total_ns, sums.estimate}};
  } catch (const Stopped& stop) {
    if (stop.interrupted) throw;
    net.note = "the budget ended first";
  } catch (const std::runtime_error& error) {
    net.note = error.what();
  }
  return net;
}

}  // namespace

std::vector<Finding> net_effects(Pairing& pairing, const std::vector<Finding>& findings) {
  const std::vector<Subject>& subjects = pairing.subjects();
  std::vector<Finding> effects;
  for (const Subject& first : subjects) {
    const auto is_change = [&](const Subject& one) { return one.group == first.group && one.verdict != Verdict::pass; };
    if (first.group.empty() || std::ranges::count(effects, first.group, &Finding::name) > 0 ||
        std::ranges::none_of(subjects, is_change))
      continue;
    if (effects.empty()) pairing.start_pass();
    effects.push_back(net_effect(pairing, findings, first.group));
  }
  return effects;
}

}  // namespace tftune
