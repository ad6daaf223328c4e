// The parts of the page. Each is empty if its input holds nothing for it.
#pragma once

#include "report/input.hpp"
#include "report/plot.hpp"

namespace tftune::app::report {

/// Each problem once, with a time.
using Points = std::vector<const Measurement*>;

Html gate_part(const GateRun& gate, size_t most_rows);
Html machine_part(const DeviceResults& device);
Html depth_part(const DeviceResults& device);
Html roofline_part(const DeviceResults& device, const Points& points);
Html throughput_part(const DeviceResults& device, const Points& points);
Html gains_part(const Run& run, size_t most_rows);
Html sweep_part(const Measurement& measurement);

/// The problem, and where it ran if that is not plain from the device.
std::string problem_title(const Problem& problem);

/// With spaces, at which a line can break.
std::string knobs_text(const Config& config);

/// A ring at the default's rate of `work`, linked to a dot at the tuned config's. Each has a tooltip.
void draw_result(Plot& plot, const Measurement& result, double x, double work, const char* unit,
                 const std::string& style);

/// The whole file.
std::string page(const ReportInput& input, std::string_view title);

std::string_view style_sheet();

}  // namespace tftune::app::report
