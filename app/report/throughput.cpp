// Each op's rate against the size of its data, with the cache sizes marked.
#include <algorithm>
#include <cmath>

#include "problem/text.hpp"
#include "report/parts.hpp"
#include "report/plot.hpp"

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

class ThroughputChart {
 public:
  explicit ThroughputChart(const Points& points)
      : points_(points), in_flops_(std::ranges::any_of(points, [](const Measurement* point) {
          return point->work.flops > point->work.bytes;
        })) {}

  Html figure(const std::string& title, const std::map<double, std::string>& edges) const {
    std::vector<double> sizes;
    sizes.reserve(edges.size() + points_.size());
    std::vector<double> rates{1e-30};
    for (const auto& edge : edges) sizes.push_back(edge.first);
    for (const Measurement* point : points_) {
      sizes.push_back(point->working_set_bytes);
      rates.insert(rates.end(), {rate(*point, point->ns), rate(*point, point->default_ns), limit(*point)});
    }
    Plot plot(Scale::bytes(sizes), Scale::from_zero(rates));
    for (const auto& [bytes, name] : edges) plot.edge(bytes, name);
    const std::map<std::string, Points> series = series_of(points_);
    const bool named = series.size() <= series_colours && (series.size() > 1 || !series.begin()->first.empty());
    if (series.size() > series_colours) plot.legend("none", fmt::format("{} kinds of problem", series.size()));
    size_t index = 0;
    for (const auto& [name, own] : series) {
      const std::string style = series_style(index++);
      if (named) plot.legend("dot " + style, name.empty() ? "plain" : name);
      draw_series(plot, own, style);
    }
    plot.legend("ring", "default");
    if (!std::ranges::all_of(points_, &Measurement::is_default)) plot.legend("dot", "tuned");
    if (std::ranges::any_of(points_, [&](const Measurement* point) { return limit(*point) > 0; }))
      plot.legend("limit", "the hardware's limit");
    return plot.figure(title, "data touched per call", unit());
  }

 private:
  const char* unit() const { return in_flops_ ? "GFLOP/s" : "GB/s"; }
  double rate(const Measurement& point, double ns) const {
    return ns > 0 ? (in_flops_ ? point.work.flops : point.work.bytes) / ns : 0;
  }
  double limit(const Measurement& point) const {
    return rate(point, std::max(point.bandwidth_limit_ns, point.compute_limit_ns));
  }

  void draw_series(Plot& plot, const Points& series, const std::string& style) const {
    const double dash = std::pow(plot.x().high / plot.x().low, 0.015);
    const Measurement* last = nullptr;
    for (const Measurement* point : series) {
      const double x = point->working_set_bytes;
      const double y = rate(*point, point->ns);
      if (last != nullptr && grows_into(last->problem.shape, point->problem.shape)) {
        plot.line(last->working_set_bytes, rate(*last, last->ns), x, y, "curve " + style);
      }
      last = point;
      if (const double best = limit(*point); best > 0) plot.line(x / dash, best, x * dash, best, "limit " + style);
      const double default_y = point->default_ns > 0 ? rate(*point, point->default_ns) : y;
      plot.point(x, default_y, "ring " + style, point_tooltip(*point, true, default_y, unit()));
      if (point->is_default) continue;
      plot.line(x, default_y, x, y, "link " + style);
      plot.point(x, y, "dot " + style, point_tooltip(*point, false, y, unit()));
    }
  }

  const Points& points_;
  bool in_flops_;
};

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
    figures += ThroughputChart(own).figure(title, cache_edges(device, threads));
  }
  return unless_empty("<div class=\"figures\">{}</div>\n", figures);
}

}  // namespace tftune::app::report
