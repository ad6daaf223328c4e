// A sweep as a heat map: a row for each knob, and a cell for each value that was tried with the others left alone.
#include <algorithm>
#include <cmath>

#include "problem/text.hpp"
#include "render/terminal.hpp"
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

/// Half or twice the speed is the full colour. The square root makes a few percent visible.
double heat_of(double ratio) { return std::sqrt(std::min(std::abs(std::log2(ratio)), 1.0)); }

Html sweep_cell(const Measurement& measurement, const SweepPoint& point, const std::string& label, bool is_default) {
  const char* mark = is_default ? " default" : "";
  if (point.ratio == 0) {
    return html(R"(<li class="failed{}" title="{}"><b>{}</b>failed</li>)", mark, point.failure, label);
  }
  const bool chosen = point.config == measurement.config;
  return html(R"(<li class="{}{}" style="--heat:{:.2f}" title="{}: {}"><b>{}</b>{}</li>)",
              chosen            ? "chosen"
              : point.ratio < 1 ? "faster"
                                : "slower",
              mark, heat_of(point.ratio), to_string(point.config), time_text(measurement.ns * point.ratio), label,
              chosen ? "chosen" : times_text(1 / point.ratio));
}

}  // namespace

Html sweep_part(const Measurement& measurement) {
  if (measurement.sweep.empty()) return {};
  const SweepPoint chosen{measurement.config, 1};
  std::map<std::string, std::map<Config::mapped_type, const SweepPoint*>> knobs;
  Html several;
  const SweepPoint* best = &chosen;
  for (const SweepPoint& point : measurement.sweep) {
    if (point.ratio > 0 && point.ratio < best->ratio) best = &point;
    const Config changed = changed_knobs(point.config, measurement.config);
    if (changed.size() == 1) knobs[changed.begin()->first][changed.begin()->second] = &point;
    if (changed.size() > 1)
      several += sweep_cell(measurement, point, knobs_text(changed), point.config == measurement.defaults);
  }
  Html rows;
  for (auto& [knob, values] : knobs) {
    if (measurement.config.contains(knob)) values[measurement.config.at(knob)] = &chosen;
    const auto usual = measurement.defaults.find(knob);
    Html cells;
    for (const auto& [value, point] : values) {
      const int64_t* number = std::get_if<int64_t>(&value);
      cells += sweep_cell(measurement, *point, number != nullptr ? format_count(*number) : to_string(value),
                          usual != measurement.defaults.end() && usual->second == value);
    }
    rows += html("<dt>{}</dt><dd><ul>{}</ul></dd>\n", knob, cells);
  }
  rows += unless_empty("<dt class=\"several\">several at once</dt><dd class=\"several\"><ul>{}</ul></dd>", several);
  const std::string finding =
      best == &chosen ? "none faster than the chosen one" : "the fastest at " + times_text(1 / best->ratio);
  return html("<div class=\"card\"><h4>{} <span>{} · {}, {}</span></h4><dl class=\"heat\">{}</dl>{}</div>\n",
              problem_title(measurement.problem), time_text(measurement.ns),
              counted(measurement.sweep.size(), "config"), finding, rows,
              unless_empty("<p class=\"note\">{}</p>", measurement.remark));
}

}  // namespace tftune::app::report
