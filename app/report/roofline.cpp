// The roofline: flops per second against flops per byte, under the limits measured with the same thread budget.
#include <algorithm>
#include <set>

#include "machine/cpu.hpp"
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

/// In GFLOP/s and GB/s, each the best that was seen; 0 if it was not measured.
struct Roofs {
  double fma = 0;
  double memory = 0;
  double cache = 0;
};

/// Prefers the limits from `bench`, which were timed in the same rounds as the points; `detect`'s only fill gaps.
Roofs roofs_of(const DeviceResults& device, const Points& points, int threads) {
  Roofs roofs;
  const auto raise = [](double& roof, double value) { roof = std::max(roof, value); };
  for (const Measurement* point : points) {
    if (point->problem.threads != threads) continue;
    if (point->compute_limit_ns > 0)
      raise(roofs.fma, point->work.flops / point->work.peak_over_fma / point->compute_limit_ns);
    if (point->bandwidth_limit_ns == 0) continue;
    const double rate = point->work.bytes / point->bandwidth_limit_ns;
    const bool large = !device.cpu || point->working_set_bytes > 2.0 * total_cache_bytes(*device.cpu);
    const bool cold = point->problem.cache == CacheState::cold;
    // Where arithmetic is the limit, many of a cold problem's bytes are inputs that stay cached.
    if (large || (cold && point->bandwidth_limit_ns > point->compute_limit_ns)) raise(roofs.memory, rate);
    if (!large && !cold) raise(roofs.cache, rate);
  }
  Roofs read;
  for (const MeasuredLimit& limit : device.limits) {
    if (limit.threads != threads) continue;
    raise(limit.unit != "GB/s" ? read.fma : limit.name.starts_with("memory") ? read.memory : read.cache, limit.value);
  }
  for (const auto roof : {&Roofs::fma, &Roofs::memory, &Roofs::cache}) {
    if (roofs.*roof == 0) roofs.*roof = read.*roof;
  }
  return roofs;
}

double intensity_of(const Measurement& point) { return point.work.flops / point.work.bytes; }

/// The ops whose algorithms can exceed the FMA peak, by the factor. An op may have several.
using Peaks = std::map<double, std::set<std::string>>;

void draw_roofs(Plot& plot, const Roofs& roofs, const Peaks& peaks) {
  double top = roofs.fma > 0 ? roofs.fma : plot.y().high;
  const double steepest = std::max(roofs.memory, roofs.cache);
  const auto level = [&](double rate, const char* style, const std::string& name) {
    plot.line(steepest > 0 ? rate / steepest : plot.x().low, rate, plot.x().high, rate, style);
    plot.name_level(rate, fmt::format("{}, {} GFLOP/s", name, figure_text(rate)));
    top = std::max(top, rate);
  };
  if (roofs.fma > 0) {
    level(roofs.fma, "roof", "FMA peak");
    for (const auto& [factor, ops] : peaks)
      level(roofs.fma * factor, "roof dotted", fmt::format("peak of {}", fmt::join(ops, " and ")));
  }
  const auto slope = [&](double rate, const char* style, const char* name) {
    if (rate == 0) return;
    const double from = std::max(plot.x().low, plot.y().low / rate);
    const double to = std::min(plot.x().high, top / rate);
    if (from < to) plot.line(from, from * rate, to, to * rate, style);
    plot.legend(style, fmt::format("{}, {} GB/s", name, figure_text(rate)));
  };
  slope(roofs.memory, "roof", "memory");
  slope(roofs.cache, "roof dashed", "caches");
}

Html roofline_figure(const Points& points, const Roofs& roofs, const std::string& title) {
  std::vector<double> intensities;
  std::vector<double> rates;
  Peaks peaks;
  for (const Measurement* point : points) {
    intensities.push_back(intensity_of(*point));
    for (const double ns : {point->ns, point->default_ns}) {
      if (ns > 0) rates.push_back(point->work.flops / ns);
    }
    if (point->work.peak_over_fma != 1) peaks[point->work.peak_over_fma].insert(point->problem.op);
    if (roofs.fma > 0) rates.push_back(roofs.fma * point->work.peak_over_fma);
  }
  for (const double bandwidth : {roofs.memory, roofs.cache}) {
    if (bandwidth > 0 && roofs.fma > 0)
      intensities.insert(intensities.end(), {roofs.fma / bandwidth / 2, 2 * roofs.fma / bandwidth});
  }
  Plot plot(Scale::powers_of(10, intensities, figure_text), Scale::powers_of(10, rates, figure_text));
  std::map<std::string, std::string> styles;
  for (const Measurement* point : points) {
    const auto [style, added] = styles.try_emplace(point->problem.op, series_style(styles.size()));
    if (added) plot.legend("dot " + style->second, style->first);
    draw_result(plot, *point, intensity_of(*point), point->work.flops, "GFLOP/s", style->second);
  }
  plot.legend("ring", "default");
  if (!std::ranges::all_of(points, &Measurement::is_default)) plot.legend("dot", "tuned");
  draw_roofs(plot, roofs, peaks);
  if (roofs.fma == 0) plot.legend("none", "For the roofs, add the JSON of bench or of detect --measure.");
  return plot.figure(title, "flops for each byte moved", "GFLOP/s");
}

}  // namespace

Html roofline_part(const DeviceResults& device, const Points& points) {
  std::map<int, Points> by_threads;
  for (const Measurement* point : points) {
    if (point->work.flops > 0 && point->work.bytes > 0) by_threads[point->problem.threads].push_back(point);
  }
  Html figures;
  for (const auto& [threads, own] : by_threads) {
    figures += roofline_figure(own, roofs_of(device, points, threads),
                               device.hardware.kind == "cpu" ? counted(threads, "thread") : "GPU");
  }
  return unless_empty("<div class=\"figures tall\">{}</div>\n", figures);
}

}  // namespace tftune::app::report
