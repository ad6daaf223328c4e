// One file's problems on one device: the speed-up over the default with its interval, and the share of the limit.
#include <algorithm>
#include <cmath>

#include "render/terminal.hpp"
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

bool compared(const Measurement& measurement) {
  return measurement.measured() && !measurement.is_default && measurement.ratio.estimate > 0;
}

/// Converts a ratio of times to a ratio of speeds.
Ratio inverse(const Ratio& ratio) {
  const auto inverted = [](double value) { return value > 0 ? 1 / value : 0; };
  return {inverted(ratio.estimate), inverted(ratio.high), inverted(ratio.low)};
}

Html limit_cell(const Measurement& measurement) {
  if (measurement.fraction_of_limit == 0) return {};
  const double percent = 100 * measurement.fraction_of_limit;
  // A result far above the limit means that the measurement of the limit was disturbed.
  return html(R"(<span class="meter {}"><i style="width:{:.0f}%"></i></span><small>{}% of {}</small>)",
              percent > 115 ? "unsure" : "s2", std::min(percent, 100.0), figure_text(std::round(percent)),
              measurement.compute_limit_ns > measurement.bandwidth_limit_ns ? "compute" : "bandwidth");
}

std::string speedup_end(double ratio) { return ratio > 0 ? fmt::format("{:.2f}", 1 / ratio) : "?"; }

struct Columns {
  bool threads;
  bool limit;
};

Html name_cell(const Measurement& measurement, Columns columns) {
  const Config changed = compared(measurement) ? changed_knobs(measurement.config, measurement.defaults) : Config{};
  return html("<td class=\"name\">{}{}{}</td>",
              columns.threads ? problem_title(measurement.problem) : short_name(measurement.problem),
              unless_empty("<small><code>{}</code></small>", knobs_text(changed)),
              unless_empty("<small>{}</small>", measurement.remark));
}

Html gains_table(const Points& rows, Columns columns) {
  if (rows.empty()) return {};
  std::vector<double> factors;
  for (const Measurement* row : rows) hold_interval(factors, inverse(row->ratio));
  const Scale scale = Scale::factors(factors, speedup_tick);
  Html body;
  for (const Measurement* row : rows) {
    const auto [ratio, low, high] = row->ratio;
    body += html(R"(<tr class="{}">{}<td class="bar">{}</td><td class="figure"><b>{}</b><small>{} to {}</small></td>)"
                 "<td class=\"times\">{} → {}</td>{}</tr>\n",
                 row->surely_faster() ? "gain"
                 : low > 1            ? "bad"
                                      : "neutral",
                 name_cell(*row, columns), interval_bar(scale, inverse(row->ratio)), times_text(1 / ratio),
                 speedup_end(high), speedup_end(low), time_text(row->default_ns), time_text(row->ns),
                 columns.limit ? html("<td class=\"end\">{}</td>", limit_cell(*row)) : Html{});
  }
  return html(R"(<table class="intervals"><thead><tr><th class="name">Problem</th><th class="bar">{}</th>)"
              R"(<th class="figure">Speed-up</th><th class="times">Default → tuned</th>{}</tr></thead>)"
              "<tbody>{}</tbody></table>\n",
              interval_axis(scale), columns.limit ? html("<th class=\"end\">Of the limit</th>") : Html{}, body);
}

/// Problems that have nothing to compare.
Html folded_table(const Points& rows, Columns columns, std::string_view heading, bool open) {
  if (rows.empty()) return {};
  Html body;
  for (const Measurement* row : rows) {
    body += html("<tr>{}<td class=\"times\">{}</td>{}</tr>\n", name_cell(*row, columns),
                 row->measured() ? time_text(row->ns) : "",
                 columns.limit ? html("<td class=\"end\">{}</td>", limit_cell(*row)) : Html{});
  }
  return html("<details{}><summary>{} {}</summary><table class=\"intervals\"><tbody>{}</tbody></table></details>\n",
              open ? " open" : "", counted(rows.size(), "problem"), heading, body);
}

}  // namespace

Html gains_part(const Run& run, size_t most_rows) {
  if (run.measurements.empty()) return {};
  Points rows;
  for (const Measurement& measurement : run.measurements) rows.push_back(&measurement);
  std::ranges::stable_sort(rows, {},
                           [](const Measurement* row) { return compared(*row) ? row->ratio.estimate : HUGE_VAL; });
  rows.resize(std::min(rows.size(), most_rows));
  Points gains;
  Points defaults;
  Points unmeasured;
  for (const Measurement* row : rows) (compared(*row) ? gains : row->measured() ? defaults : unmeasured).push_back(row);

  const Problem& first = rows.front()->problem;
  const Columns columns{.threads = std::ranges::any_of(
                            rows, [&](const Measurement* row) { return row->problem.threads != first.threads; }),
                        .limit = run.origin == Origin::bench};
  Html content;
  for (const auto& [group, speedup] : run.group_speedups) content += tile(times_text(speedup), group);
  content = unless_empty("<div class=\"tiles\">{}</div>", content);
  content += gains_table(gains, columns);
  content += folded_table(defaults, columns, "with the default config", columns.limit || gains.empty());
  content += folded_table(unmeasured, columns, "without a result", false);

  std::string count = counted(run.measurements.size(), "problem");
  if (rows.size() < run.measurements.size()) count = fmt::format("the {} largest gains of {}", rows.size(), count);
  if (!columns.threads && !on_gpu(first)) count += " on " + counted(first.threads, "thread");
  return html("<div class=\"card\"><h4>{} <span>{} · {}</span></h4>{}</div>\n",
              std::array{"Profile", "Tuning run", "Benchmarks"}.at(static_cast<size_t>(run.origin)), run.file, count,
              content);
}

}  // namespace tftune::app::report
