#include "report/plot.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace tftune::app::report {
namespace {

/// Few enough that the tick labels fit a phone's width.
constexpr int most_ticks = 5;

/// The least of 1, 2 or 5 times a power of ten that is at least `least`.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

Html vertical_line(double percent, std::string_view style) {
  return html(R"(<line class="{0}" x1="{1:.1f}%" x2="{1:.1f}%" y2="100%"/>)", style, percent);
}

}  // namespace

Scale Scale::from_zero(const std::vector<double>& values) {
  const double highest = 1.03 * std::ranges::max(values);
  const double step = round_step(highest / most_ticks);
  const auto steps = static_cast<int>(std::ceil(highest / step));
  Scale scale{0, steps * step, false};
  for (int index = 0; index <= steps; ++index) scale.ticks.push_back({index * step, figure_text(index * step)});
  return scale;
}

Scale Scale::powers_of(double base, const std::vector<double>& values, std::string (*label)(double)) {
  Scale scale{std::ranges::min(values) / 1.6, std::ranges::max(values) * 1.6, true};
  const auto exponent = [&](double value) { return std::log(value) / std::log(base); };
  // Widen the axis until it spans at least two powers of its base.
  while (std::floor(exponent(scale.high)) <= std::ceil(exponent(scale.low))) {
    scale.low /= 1.3;
    scale.high *= 1.3;
  }
  const auto first = static_cast<int>(std::ceil(exponent(scale.low)));
  const auto last = static_cast<int>(std::floor(exponent(scale.high)));
  for (int power = first; power <= last; power += 1 + (last - first) / most_ticks) {
    scale.ticks.push_back({std::pow(base, power), label(std::pow(base, power))});
  }
  return scale;
}

Scale Scale::factors(std::vector<double> values, std::string (*label)(double)) {
  values.insert(values.end(), {0.99, 1.02});
  const auto [least, most] = std::ranges::minmax(values);
  const double margin = std::pow(most / least, 0.05);
  Scale scale{least / margin, most * margin, true};
  const bool wide = most / least > 3;
  const double step = wide ? std::ceil(std::log2(most / least) / 4) : round_step((most - least) / 3.2);
  for (int index = -most_ticks; index <= most_ticks; ++index) {
    const double value = wide ? std::exp2(index * step) : 1 + index * step;
    if (value >= scale.low && value <= scale.high) scale.ticks.push_back({value, label(value)});
  }
  return scale;
}

double Scale::percent(double value) const {
  value = std::clamp(value, low, high);
  return 100 * (logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low));
}

void Plot::line(double x1, double y1, double x2, double y2, std::string_view style) {
  lines_ += html(R"(<line class="{}" x1="{:.1f}%" y1="{:.1f}%" x2="{:.1f}%" y2="{:.1f}%"/>)", style, x_.percent(x1),
                 100 - y_.percent(y1), x_.percent(x2), 100 - y_.percent(y2));
}

void Plot::point(double x, double y, std::string_view style, std::string_view tooltip) {
  points_ += html(R"(<circle class="{}" cx="{:.1f}%" cy="{:.1f}%" r="4"><title>{}</title></circle>)", style,
                  x_.percent(x), 100 - y_.percent(y), tooltip);
}

void Plot::edge(double x, std::string_view name) {
  const double percent = x_.percent(x);
  const bool crowded = percent - lower_name_percent_ < 12;
  if (!crowded) lower_name_percent_ = percent;
  lines_ += vertical_line(percent, "edge");
  lines_ += html(R"(<text class="{}" x="{:.1f}%" y="-5">{}</text>)", crowded ? "after" : "before", percent, name);
}

void Plot::name_level(double y, std::string_view name) {
  lines_ += html(R"(<text class="before" x="100%" y="{:.1f}%" dy="-6">{}</text>)", 100 - y_.percent(y), name);
}

void Plot::legend(std::string_view style, std::string_view meaning) {
  legend_ += html("<li><i class=\"{}\"></i>{}</li>", style, meaning);
}

Html Plot::figure(std::string_view title, std::string_view x_title, std::string_view y_title) const {
  Html axes;
  for (const Tick& tick : y_.ticks) {
    axes += html(
        R"(<line class="grid" x2="100%" y1="{0:.1f}%" y2="{0:.1f}%"/><text class="before" x="-7" y="{0:.1f}%" dy="4">{1}</text>)",
        100 - y_.percent(tick.value), tick.label);
  }
  for (const Tick& tick : x_.ticks) {
    axes += html(
        R"(<text x="{0:.1f}%" y="100%" dy="19">{1}</text><svg x="{0:.1f}%" y="100%"><line class="axis" y2="4"/></svg>)",
        x_.percent(tick.value), tick.label);
  }
  return html(R"(<figure class="card"><figcaption><b>{0}</b><span>{2}</span></figcaption>
<div class="plot"><svg role="img" aria-label="{0}: {2} against {1}">{3}<line class="axis" x2="100%" y1="100%" y2="100%"/>{4}{5}</svg></div>
<p class="x-title">{1}</p><ul class="legend">{6}</ul></figure>
)",
              title, x_title, y_title, axes, lines_, points_, legend_);
}

std::string speedup_tick(double factor) { return figure_text(factor) + "×"; }

std::string series_style(size_t index) { return fmt::format("s{}", index % series_colours); }

void hold_interval(std::vector<double>& factors, const Ratio& ratio) {
  const auto [estimate, low, high] = ratio;
  if (estimate == 0) return;
  factors.insert(factors.end(),
                 {std::clamp(low, estimate / 1.25, estimate), std::clamp(high, estimate, estimate * 1.25)});
}

Html interval_bar(const Scale& scale, const Ratio& ratio, double threshold) {
  const double one = scale.percent(1);
  Html marks = vertical_line(one, "axis");
  if (threshold > 0) marks += vertical_line(scale.percent(threshold), "threshold");
  if (ratio.estimate == 0) return html(R"(<svg class="bare" aria-hidden="true">{}</svg>)", marks);
  const double at = scale.percent(ratio.estimate);
  const double high = ratio.high > 0 ? ratio.high : HUGE_VAL;
  marks += html(R"(<rect x="{:.1f}%" y="32%" width="{:.1f}%" height="36%"/>)", std::min(one, at), std::abs(at - one));
  marks += html(R"(<line class="interval" x1="{:.1f}%" x2="{:.1f}%" y1="50%" y2="50%"/>)", scale.percent(ratio.low),
                scale.percent(high));
  const char* const arrow = R"(<svg x="{0}%" y="50%"><path d="M{1} -4L0 0L{1} 4"/></svg>)";
  if (ratio.low < scale.low) marks += html(arrow, 0, 5);
  if (high > scale.high) marks += html(arrow, 100, -5);
  return html(R"(<svg aria-hidden="true">{}<circle class="dot" cx="{:.1f}%" cy="50%" r="4"/></svg>)", marks, at);
}

Html interval_axis(const Scale& scale) {
  Html labels;
  for (const Tick& tick : scale.ticks)
    labels += html(R"(<text x="{:.1f}%" y="70%">{}</text>)", scale.percent(tick.value), tick.label);
  return html("<svg>{}</svg>", labels);
}

}  // namespace tftune::app::report
