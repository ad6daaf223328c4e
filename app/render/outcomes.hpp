// The output of `tftune tune`: what it would do, and what it did.
#pragma once

#include "base/json.hpp"
#include "runtime/devices.hpp"
#include "tune/run/tuner.hpp"

namespace tftune::app {

// Without `all`, text shows only the problems that are tuned, changed or need attention. JSON always has every one.

std::string plan_text(const Machine& machine, const Workload& workload, double budget_seconds, bool all);
Json plan_json(const Machine& machine, const Workload& workload, double budget_seconds);

/// Says so if the machine was disturbed; else empty.
std::string tune_warning(const TuneResult& result);

std::string outcomes_text(const Devices& devices, const Workload& workload, const TuneResult& result,
                          const std::filesystem::path& profile, bool all);
Json outcomes_json(const Machine& machine, const Workload& workload, const TuneResult& result,
                   const std::filesystem::path& profile);

}  // namespace tftune::app
