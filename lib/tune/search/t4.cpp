// T4, the open format in which autotuners exchange results: github.com/odgaard/TuningSchema, with the value "correct"
// that Kernel Tuner's copy of the schema adds for a config that worked.
#include <array>

#include "problem/json.hpp"
#include "tftune/tune.hpp"

namespace tftune {

std::string to_t4(const TuneReport& report) {
  const bool timed = report.timed;
  constexpr std::array invalidities{"correct", "constraints", "compile", "runtime", "timeout", "correctness"};
  const std::string objective = timed ? "time" : "cost";
  Json results = Json::array();
  for (const Evaluation& evaluation : report.history) {
    const bool worked = evaluation.fault == Fault::none;
    Json result{{"configuration", config_json(evaluation.config)},
                {"objectives", Json::array({objective})},
                {"invalidity", invalidities.at(static_cast<size_t>(evaluation.fault))},
                {"correctness", worked ? 1 : 0},
                {"times", {{"runtimes", Json::array()}}},
                {"measurements", Json::array()}};
    const double value = timed ? evaluation.cost / 1e6 : evaluation.cost;
    if (worked) result["measurements"].push_back({{"name", objective}, {"value", value}, {"unit", timed ? "ms" : ""}});
    if (worked && timed) result["times"]["runtimes"].push_back(value);
    results.push_back(std::move(result));
  }
  return dump({{"schema_version", "1.0.0"}, {"results", std::move(results)}}, 2) + "\n";
}

}  // namespace tftune
