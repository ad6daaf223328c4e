// Puts the parts together: gates first, then each device.
#include <algorithm>
#include <cmath>
#include <set>

#include "problem/text.hpp"
#include "report/parts.hpp"
#include "tune/measure/statistics.hpp"

namespace tftune::app::report {
namespace {

/// The most rows in a table, and problems in a device's charts. A browser stays quick with a few thousand in all.
size_t most_problems(size_t devices) { return std::clamp<size_t>(3000 / std::max<size_t>(devices, 1), 20, 500); }

/// With more devices than this, each device's section starts collapsed.
constexpr size_t most_open_devices = 3;

/// One result per problem. Prefers a tuned result to a default one, then the higher Origin, then the later file.
Points best_points(const DeviceResults& device) {
  std::map<Problem, std::pair<std::pair<bool, Origin>, const Measurement*>> best;
  for (const Run& run : device.runs) {
    for (const Measurement& measurement : run.measurements) {
      if (!measurement.measured()) continue;
      Problem problem = measurement.problem;
      problem.device.clear();
      const std::pair rank(!measurement.is_default, run.origin);
      auto& kept = best[problem];
      if (rank >= kept.first) kept = {rank, &measurement};
    }
  }
  Points points;
  for (const auto& named : best) points.push_back(named.second.second);
  return points;
}

struct Totals {
  size_t problems = 0;
  size_t compared = 0;
  size_t faster = 0;
  double mean_speedup = 1;
  const Measurement* best = nullptr;  ///< The largest statistically significant gain.
};

Totals totals_of(const Points& points) {
  Totals totals{points.size()};
  for (const Measurement* point : points) {
    if (point->is_default || point->ratio.estimate == 0) continue;
    ++totals.compared;
    totals.mean_speedup *= std::pow(point->ratio.estimate, -1 / static_cast<double>(points.size()));
    if (!point->surely_faster()) continue;
    ++totals.faster;
    if (totals.best == nullptr || point->ratio.estimate < totals.best->ratio.estimate) totals.best = point;
  }
  return totals;
}

Html headline_tiles(const DeviceResults& device, const Totals& totals) {
  Html tiles;
  if (totals.compared > 0) {
    tiles += tile(times_text(totals.mean_speedup), "as fast as the defaults, in the geometric mean");
    tiles +=
        tile(fmt::format("{} of {}", totals.faster, totals.problems), "problems are surely faster than their default");
  }
  if (totals.best != nullptr) {
    tiles += tile(times_text(1 / totals.best->ratio.estimate), "at best: " + short_name(totals.best->problem));
  }
  std::vector<double> fractions;
  for (const Run& run : device.runs) {
    for (const Measurement& measurement : run.measurements) {
      if (measurement.fraction_of_limit > 0) fractions.push_back(measurement.fraction_of_limit);
    }
  }
  if (!fractions.empty()) {
    tiles += tile(figure_text(std::round(100 * median(fractions))) + "%",
                  "of the hardware's limit, the median of " + counted(fractions.size(), "benchmark"));
  }
  return unless_empty("<div class=\"tiles\">{}</div>\n", tiles);
}

/// A profile whose entries are all results of a tuning run on the page would only repeat it.
bool repeats_tuning(const DeviceResults& device, const Run& profile) {
  if (profile.origin != Origin::profile) return false;
  const auto key = [](const Measurement& one) {
    return std::tuple(short_name(one.problem), one.problem.threads, one.config, one.ns);
  };
  std::set<decltype(key({}))> tuned;
  for (const Run& run : device.runs) {
    if (run.origin == Origin::tune) std::ranges::transform(run.measurements, std::inserter(tuned, tuned.end()), key);
  }
  return std::ranges::all_of(profile.measurements, [&](const Measurement& one) { return tuned.contains(key(one)); });
}

Html device_body(const DeviceResults& device, const Points& points, size_t number, size_t most) {
  Points drawn;
  for (size_t index = 0, count = std::min(most, points.size()); index < count; ++index)
    drawn.push_back(points[index * points.size() / count]);
  const std::string thinned =
      drawn.size() < points.size()
          ? fmt::format(" An even sample of {} of the {} problems is drawn.", drawn.size(), points.size())
          : "";
  Html gains;
  Html sweeps;
  for (const Run& run : device.runs) {
    if (!repeats_tuning(device, run)) gains += gains_part(run, most);
    for (const Measurement& measurement : run.measurements) sweeps += sweep_part(measurement);
  }
  Html links;
  Html parts;
  const auto add = [&](const char* id, const char* heading, const std::string& lead, const Html& content) {
    if (content.empty()) return;
    links += html("<a href=\"#{}-{}\">{}</a>", id, number, heading);
    parts += html("<h3 id=\"{}-{}\">{}</h3><p class=\"lead\">{}</p>\n{}", id, number, heading, lead, content);
  };
  add("depth", "Speed against depth", "From interleaved runs of llama-bench. A vertical line is a 95% interval.",
      depth_part(device));
  add("roofline", "Roofline",
      "Points under a slope are bandwidth-bound; those under a flat roof are compute-bound. Ops that only move data "
      "are not shown." +
          thinned,
      roofline_part(device, drawn));
  add("throughput", "Throughput against size",
      (device.hardware.kind == "cpu"
           ? "Vertical lines mark the cache sizes. A cold problem's weights come from memory at any size."
           : "Small problems are limited by launch overhead, large ones by memory bandwidth.") +
          thinned,
      throughput_part(device, drawn));
  add("gains", "Gains",
      "Each speed-up is over the default config, timed in alternation with it, and has its 95% interval.", gains);
  add("sweeps", "Sweeps",
      "The speed, relative to the chosen config, with one knob changed. Blue is faster, orange slower, and a dot marks "
      "the default's value. These are medians without intervals, so a few percent may be noise.",
      sweeps);
  return html("{}{}{}{}", unless_empty("<nav>{}</nav>", links), headline_tiles(device, totals_of(points)),
              machine_part(device), parts);
}

Html fleet_table(const std::vector<DeviceResults>& devices, const std::vector<Points>& points) {
  std::vector<Totals> totals;
  std::vector<double> means;
  means.reserve(points.size());
  for (const Points& own : points) means.push_back(totals.emplace_back(totals_of(own)).mean_speedup);
  const Scale scale = Scale::factors(means, speedup_tick);
  Html rows;
  for (size_t index = 0; index < devices.size(); ++index) {
    const Hardware& hardware = devices[index].hardware;
    const double mean = totals[index].problems > 0 ? means[index] : 0;
    rows += html(
        R"(<tr class="gain"><td class="name"><a href="#device-{}">{}</a><small>{}</small></td><td class="bar">{}</td><td class="figure"><b>{}</b></td><td class="times">{} of {}</td></tr>
)",
        index + 1, hardware.name,
        hardware.kind == "gpu" ? "GPU" : fmt::format("{}, {}", hardware.isa, counted(hardware.physical_cores, "core")),
        interval_bar(scale, {mean, mean, mean}), mean > 0 ? times_text(mean) : "", totals[index].faster,
        totals[index].problems);
  }
  return html(
      R"(<section><h2>{}</h2><div class="card"><table class="intervals"><thead><tr><th class="name">Device</th><th class="bar">{}</th><th class="figure">Mean gain</th><th class="times">Problems faster</th></tr></thead>
<tbody>{}</tbody></table></div></section>
)",
      counted(devices.size(), "device"), interval_axis(scale), rows);
}

}  // namespace

std::string problem_title(const Problem& problem) {
  return on_gpu(problem) ? short_name(problem) : short_name(problem) + " · " + counted(problem.threads, "thread");
}

std::string knobs_text(const Config& config) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : config) parts.push_back(name + "=" + to_string(value));
  return fmt::format("{}", fmt::join(parts, " "));
}

void draw_result(Plot& plot, const Measurement& result, double x, double work, const char* unit,
                 const std::string& style) {
  const auto mark = [&](const char* shape, const char* config, double y, double ns) {
    plot.point(
        x, y, shape + style,
        fmt::format("{}\n{}: {} {}, {}", short_name(result.problem), config, figure_text(y), unit, time_text(ns)));
  };
  const double y = work / result.ns;
  const double default_y = result.default_ns > 0 ? work / result.default_ns : y;
  mark("ring ", "default", default_y, result.default_ns);
  if (result.is_default) return;
  plot.line(x, default_y, x, y, "link " + style);
  mark("dot ", "tuned", y, result.ns);
}

std::string page(const ReportInput& input, std::string_view title) {
  const std::vector<DeviceResults>& devices = input.devices;
  Html gates;
  for (const GateRun& gate : input.gates) gates += gate_part(gate, most_problems(1));
  Html body;
  for (const std::string& warning : input.warnings)
    body +=
        html("<div class=\"card\"><div class=\"verdict unsure\"><b>warning</b><span>{}</span></div></div>\n", warning);
  body += unless_empty("<section><h2>Gate</h2>{}</section>\n", gates);
  std::vector<Points> points(devices.size());
  std::ranges::transform(devices, points.begin(), best_points);
  if (devices.size() > 1) body += fleet_table(devices, points);
  for (size_t index = 0; index < devices.size(); ++index) {
    body += html(devices.size() > most_open_devices
                     ? "<details><summary><h2>{0}</h2></summary><div id=\"device-{1}\">{2}</div></details>\n"
                     : "<section id=\"device-{1}\"><h2>{0}</h2>{2}</section>\n",
                 devices[index].hardware.name, index + 1,
                 device_body(devices[index], points[index], index + 1, most_problems(devices.size())));
  }
  if (body.empty()) body = html("<p>These files hold no results.</p>");
  const std::string sources =
      input.files.size() > 8 ? counted(input.files.size(), "file") : fmt::format("{}", fmt::join(input.files, ", "));
  return html(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>{1}</style></head>
<body><header><h1>{0}</h1><p>From {2}</p></header>
<main>{3}</main>
<footer>Made by tftune {4}. Times from separate runs can differ by more than any gain; the ratios come from paired rounds.</footer></body></html>
)",
              title, Html{std::string(style_sheet())}, sources, body, version())
      .markup;
}

}  // namespace tftune::app::report
