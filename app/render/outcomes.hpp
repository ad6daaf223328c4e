// The output of `tftune tune`: what it would do, and what it did.
#pragma once

#include "base/json.hpp"
#include "runtime/devices.hpp"
#include "tune/run/tuner.hpp"

namespace tftune::app {

std::string plan_text(const Machine& machine, const Workload& workload, double budget_seconds);
Json plan_json(const Machine& machine, const Workload& workload, double budget_seconds);

std::string outcomes_text(const Devices& devices, const Workload& workload, const TuneResult& result,
                          const std::filesystem::path& profile);
Json outcomes_json(const Machine& machine, const Workload& workload, const TuneResult& result,
                   const std::filesystem::path& profile);

}  // namespace tftune::app
