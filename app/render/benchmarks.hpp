// The output of `tftune bench`.
#pragma once

#include "base/json.hpp"
#include "runtime/devices.hpp"
#include "tune/run/benchmark.hpp"

namespace tftune::app {

/// Says so if any result is doubtful; else empty.
std::string bench_warning(const std::vector<Benchmark>& results);

/// Without `all`, it has advice on one problem only.
std::string benchmarks_text(const Devices& devices, const std::vector<Benchmark>& results, bool all);
Json benchmarks_json(const Devices& devices, const std::vector<Benchmark>& results);

Json failures_json(const std::vector<Evaluation>& failures);

/// A line for each GPU that the problems ran on, which says so if it is a software device.
std::string gpu_legend(const Devices& devices, const std::vector<Problem>& problems);

}  // namespace tftune::app
