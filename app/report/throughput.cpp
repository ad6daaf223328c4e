// Each op's rate against the size of its data, with the cache sizes marked.
#include <algorithm>
#include <cmath>

#include "problem/text.hpp"
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

/// From small to large. With several threads, the private L2s together are one more edge.
std::map<double, std::string> cache_edges(const DeviceResults& device, int threads) {
  const Hardware& cpu = device.hardware;
  std::map<double, std::string> edges{{cpu.l1_bytes, "L1"}, {cpu.l2_bytes, "L2"}, {cpu.l3_bytes, "L3"}};
  int64_t caches = std::min<int64_t>(threads, cpu.physical_cores);
  if (device.cpu) {
    int64_t present = 0;
    for (const CacheInfo& cache : device.cpu->caches) present += cache.level == 2 ? cache.count : 0;
    caches = std::min(caches, present);
  }
  if (caches > 1) edges.emplace(static_cast<double>(caches) * cpu.l2_bytes, fmt::format("{}×L2", caches));
  edges.erase(0);
  return edges;
}

/// Everything that distinguishes a problem, except its size.
std::vector<std::string> traits_of(const Problem& problem) {
  std::vector<std::string> traits{problem.dtype};
  for (const auto& [name, value] : problem.attributes) traits.push_back(fmt::format("{}={}", name, value));
  for (const auto& named : problem.shape) traits.push_back("+" + named.first);
  traits.push_back(to_string(problem.cache));
  return traits;
}

/// Groups problems that differ only in size. A group is named by the traits that not all groups share.
std::map<std::string, Points> series_of(const Points& points) {
  std::map<std::string, size_t> counts;
  for (const Measurement* point : points) {
    for (const std::string& trait : traits_of(point->problem)) ++counts[trait];
  }
  std::map<std::string, Points> series;
  for (const Measurement* point : points) {
    std::vector<std::string> traits = traits_of(point->problem);
    std::erase_if(traits, [&](const std::string& trait) { return counts[trait] == points.size() && trait != "cold"; });
    series[fmt::format("{}", fmt::join(traits, " "))].push_back(point);
  }
  for (auto& [name, own] : series) std::ranges::stable_sort(own, {}, &Measurement::working_set_bytes);
  return series;
}

/// Whether no dimension shrinks from `smaller` to `larger`. Only then does a line connect their points.
bool grows_into(const Shape& smaller, const Shape& larger) {
  return std::ranges::equal(smaller, larger, [](const auto& one, const auto& other) {
    return std::ranges::equal(one.second, other.second, std::less_equal());
  });
}

/// `amount` is the part of the work whose rate is drawn.
double rate_of(const Measurement& point, double Work::*amount, double ns) {
  return ns > 0 ? point.work.*amount / ns : 0;
}

double limit_ns(const Measurement* point) { return std::max(point->bandwidth_limit_ns, point->compute_limit_ns); }

void draw_series(Plot& plot, const Points& series, double Work::*amount, const char* unit, const std::string& style) {
  const double dash = std::pow(plot.x().high / plot.x().low, 0.015);
  const Measurement* last = nullptr;
  for (const Measurement* point : series) {
    const double x = point->working_set_bytes;
    if (last != nullptr && grows_into(last->problem.shape, point->problem.shape)) {
      plot.line(last->working_set_bytes, rate_of(*last, amount, last->ns), x, rate_of(*point, amount, point->ns),
                "curve " + style);
    }
    last = point;
    const double best = rate_of(*point, amount, limit_ns(point));
    if (best > 0) plot.line(x / dash, best, x * dash, best, "limit " + style);
    draw_result(plot, *point, x, point->work.*amount, unit, style);
  }
}

Html throughput_figure(const Points& points, const std::string& title, const std::map<double, std::string>& edges) {
  const bool in_flops =
      std::ranges::any_of(points, [](const Measurement* one) { return one->work.flops > one->work.bytes; });
  const auto amount = in_flops ? &Work::flops : &Work::bytes;
  const char* const unit = in_flops ? "GFLOP/s" : "GB/s";
  std::vector<double> sizes;
  sizes.reserve(edges.size() + points.size());
  std::vector<double> rates{1e-30};
  bool has_limit = false;
  for (const auto& edge : edges) sizes.push_back(edge.first);
  for (const Measurement* point : points) {
    sizes.push_back(point->working_set_bytes);
    for (const double ns : {point->ns, point->default_ns, limit_ns(point)})
      rates.push_back(rate_of(*point, amount, ns));
    has_limit |= rate_of(*point, amount, limit_ns(point)) > 0;
  }
  Plot plot(Scale::powers_of(4, sizes, format_bytes), Scale::from_zero(rates));
  for (const auto& [bytes, name] : edges) plot.edge(bytes, name);
  const std::map<std::string, Points> series = series_of(points);
  const bool named = series.size() <= series_colours && (series.size() > 1 || !series.begin()->first.empty());
  if (series.size() > series_colours) plot.legend("none", fmt::format("{} kinds of problem", series.size()));
  size_t index = 0;
  for (const auto& [name, own] : series) {
    const std::string style = series_style(index++);
    if (named) plot.legend("dot " + style, name.empty() ? "plain" : name);
    draw_series(plot, own, amount, unit, style);
  }
  plot.legend("ring", "default");
  if (!std::ranges::all_of(points, &Measurement::is_default)) plot.legend("dot", "tuned");
  if (has_limit) plot.legend("limit", "the hardware's limit");
  return plot.figure(title, "data touched per call", unit);
}

}  // namespace

Html throughput_part(const DeviceResults& device, const Points& points) {
  // Problems without flops would lie on the axis of a chart in GFLOP/s.
  std::map<std::tuple<std::string, int, bool>, Points> charts;
  for (const Measurement* point : points) {
    if (point->working_set_bytes > 0)
      charts[{point->problem.op, point->problem.threads, point->work.flops == 0}].push_back(point);
  }
  Html figures;
  for (const auto& [subject, own] : charts) {
    const auto& [op, threads, without_flops] = subject;
    const std::string title = device.hardware.kind == "cpu" ? op + ", " + counted(threads, "thread") : op;
    figures += throughput_figure(own, title, cache_edges(device, threads));
  }
  return unless_empty("<div class=\"figures\">{}</div>\n", figures);
}

}  // namespace tftune::app::report
