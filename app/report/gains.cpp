// One file's problems on one device: the speed-up over the default with its interval, and the share of the limit.
#include <algorithm>
#include <cmath>

#include "render/terminal.hpp"
#include "report/parts.hpp"
#include "report/plot.hpp"

namespace tftune::app::report {
namespace {

bool compared(const Measurement& measurement) {
  return measurement.measured() && !measurement.is_default && measurement.ratio.estimate > 0;
}

double speedup_of(double ratio) { return ratio > 0 ? 1 / ratio : 0; }

Html limit_cell(const Measurement& measurement) {
  if (measurement.fraction_of_limit == 0) return {};
  const double percent = 100 * measurement.fraction_of_limit;
  return html(R"(<span class="meter"><i style="width:{:.0f}%"></i></span><small>{}% of {}</small>)",
              std::min(percent, 100.0), figure_text(std::round(percent)),
              measurement.compute_limit_ns > measurement.bandwidth_limit_ns ? "compute" : "bandwidth");
}

/// Without a scale, no row of the table has a comparison.
Html gain_row(const Measurement& measurement, const std::optional<Scale>& scale, bool with_limit) {
  const auto [ratio, low, high] = measurement.ratio;
  const bool shown = compared(measurement);
  Html cells;
  if (scale) {
    const Html figure = shown ? html("<b>{}</b><small>{:.2f} to {:.2f}</small>", times_text(1 / ratio),
                                     speedup_of(high), speedup_of(low))
                              : html("<small>{}</small>", measurement.measured() ? "default" : "no result");
    cells = html(R"(<td class="bar">{}</td><td class="figure">{}</td>)",
                 interval_bar(*scale, shown ? 1 / ratio : 0, speedup_of(high), speedup_of(low)), figure);
  }
  cells += html("<td class=\"times\">{}{}</td>", shown ? time_text(measurement.default_ns) + " → " : "",
                measurement.measured() ? time_text(measurement.ns) : "");
  if (with_limit) cells += html("<td class=\"end\">{}</td>", limit_cell(measurement));
  std::string knobs = shown ? to_string(changed_knobs(measurement.config, measurement.defaults)) : "";
  std::ranges::replace(knobs, ',', ' ');
  return html("<tr class=\"{}\"><td class=\"name\">{}{}{}</td>{}</tr>\n",
              !shown     ? "neutral"
              : high < 1 ? "gain"
              : low > 1  ? "bad"
                         : "neutral",
              problem_title(measurement.problem), unless_empty("<small><code>{}</code></small>", knobs),
              unless_empty("<small>{}</small>", measurement.remark), cells);
}

}  // namespace

Html gains_part(const Run& run, size_t most_rows) {
  if (run.measurements.empty()) return {};
  Points rows;
  for (const Measurement& measurement : run.measurements) rows.push_back(&measurement);
  std::ranges::stable_sort(rows, {}, [](const Measurement* row) {
    return std::tuple(!row->measured(), !compared(*row), compared(*row) ? row->ratio.estimate : 0);
  });
  rows.resize(std::min(rows.size(), most_rows));
  std::vector<double> factors;
  for (const Measurement* row : rows) {
    if (!compared(*row)) continue;
    for (const double ratio : {row->ratio.estimate, row->ratio.low, row->ratio.high}) {
      if (ratio > 0) factors.push_back(1 / ratio);
    }
  }
  const auto scale = factors.empty() ? std::nullopt : std::optional(Scale::factors(factors, speedup_tick));
  const bool with_limit = run.origin == Origin::bench;
  Html body;
  for (const Measurement* row : rows) body += gain_row(*row, scale, with_limit);
  Html groups;
  for (const auto& [group, speedup] : run.group_speedups) groups += tile(times_text(speedup), group);

  Html headings =
      scale ? html(R"(<th class="bar">{}</th><th class="figure">Speed-up</th>)", interval_axis(*scale)) : Html{};
  headings += html("<th class=\"times\">{}</th>", scale ? "Default → tuned" : "Time");
  if (with_limit) headings += html("<th class=\"end\">Of the limit</th>");
  std::string count = counted(run.measurements.size(), "problem");
  if (rows.size() < run.measurements.size()) count = fmt::format("the {} largest gains of {}", rows.size(), count);
  return html(R"(<div class="card"><h4>{} <span>{} · {}{}</span></h4>{}
<table class="intervals"><thead><tr><th class="name">Problem</th>{}</tr></thead>
<tbody>{}</tbody></table></div>
)",
              std::array{"Profile", "Tuning run", "Benchmarks"}.at(static_cast<size_t>(run.origin)), run.file, count,
              scale ? "" : ", none with other than the default config",
              unless_empty("<div class=\"tiles\">{}</div>", groups), headings, body);
}

}  // namespace tftune::app::report
