// Configs that cover an op's search space, for the suites that walk every op.
#pragma once

#include <algorithm>
#include <random>

#include "tune/search/tunable.hpp"

namespace tftune::test {

/// The default, the seeds, each value in this problem's space once, and `extra` seeded random points; only the legal
/// ones.
inline std::vector<Config> covering_configs(const Tunable& tunable, const Machine& machine, const Problem& problem,
                                            int extra) {
  const Config base = tunable.op().default_config(machine, problem);
  const std::vector<Knob> knobs = tunable.space(machine, problem);
  std::vector<Config> configs = tunable.seeds(machine, problem);
  configs.emplace_back();
  std::mt19937 random(to_string(problem).size());
  for (const Knob& knob : knobs) {
    for (const auto& value : knob.values) configs.push_back({{knob.name, value}});
  }
  for (int point = 0; point < extra; ++point) {
    configs.emplace_back();
    for (const Knob& knob : knobs) {
      if (!knob.values.empty()) configs.back()[knob.name] = knob.values[random() % knob.values.size()];
    }
  }
  for (Config& config : configs) config.insert(base.begin(), base.end());
  std::erase_if(configs,
                [&](const Config& config) { return tunable.op().why_illegal(machine, problem, base, config); });
  std::ranges::sort(configs);
  configs.erase(std::unique(configs.begin(), configs.end()), configs.end());
  return configs;
}

}  // namespace tftune::test
