// A model's tokens a second against the depth of its context, without tftune, with its defaults and with a profile.
#include "report/parts.hpp"

namespace tftune::app::report {
namespace {

const std::array<std::pair<const char*, const char*>, 3> side_legends{
    {{"without", "llama.cpp alone"}, {"defaults", "tftune's defaults"}, {"with", "the profile"}}};

Html depth_figure(const std::string& title, const SpeedsBySide& sides) {
  std::vector<double> depths{512}, rates{1e-30};
  for (const auto& side : sides) {
    for (const auto& [depth, rate] : side.second) {
      depths.push_back(static_cast<double>(depth));
      // A very wide interval would flatten the rest.
      rates.push_back(std::clamp(rate.high, rate.estimate, 1.5 * rate.estimate));
    }
  }
  Plot plot(Scale::from_zero(depths), Scale::from_zero(rates));
  for (size_t index = 0; index < side_legends.size(); ++index) {
    const auto& [side, legend] = side_legends[index];
    if (!sides.contains(side)) continue;
    const std::string style = series_style(index);
    plot.legend("dot " + style, legend);
    std::optional<std::pair<double, double>> last;
    for (const auto& [depth, rate] : sides.at(side)) {
      const auto x = static_cast<double>(depth);
      if (last) plot.line(last->first, last->second, x, rate.estimate, "curve " + style);
      last = {x, rate.estimate};
      plot.line(x, rate.low, x, rate.high, "link " + style);
      plot.point(x, rate.estimate, "dot " + style,
                 fmt::format("{} at a depth of {}: {} tokens a second ({} to {})", legend, depth,
                             figure_text(rate.estimate), figure_text(rate.low), figure_text(rate.high)));
    }
  }
  return plot.figure(title, "tokens already in the context", "tokens a second");
}

}  // namespace

Html depth_part(const DeviceResults& device) {
  Html part;
  for (const auto& [model, tests] : device.models) {
    Html figures;
    for (const auto& [test, sides] : tests)
      figures += depth_figure(fmt::format("{}, {}", test.first, counted(test.second, "token")), sides);
    part += html("<p>{}</p><div class=\"figures\">{}</div>\n", model, figures);
  }
  return part;
}

}  // namespace tftune::app::report
