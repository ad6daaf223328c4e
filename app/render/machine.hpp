// A machine as `detect --json` prints it, and as results files record it.
#pragma once

#include "base/json.hpp"
#include "tftune/machine.hpp"

namespace tftune::app {

/// Results files are small; one past this size is something else.
constexpr int64_t max_results_bytes = int64_t{64} << 20;

Json machine_json(const Machine& machine);
Machine machine_from(const Json& json);

/// The machine of a file from `detect --json`, or of the "machine" field of a results file.
Machine read_machine(const std::filesystem::path& file);

}  // namespace tftune::app
