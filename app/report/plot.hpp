// Axes and marks in SVG. Places are percentages, so that a chart follows the page's width while its text and marks
// keep their size.
#pragma once

#include <vector>

#include "profile/profile.hpp"
#include "report/html.hpp"

namespace tftune::app::report {

struct Tick {
  double value;
  std::string label;
};

/// An axis. Each factory gives a range that covers all the values passed to it, which must be above zero.
struct Scale {
  double low;
  double high;
  bool logarithmic;
  std::vector<Tick> ticks{};

  static Scale from_zero(const std::vector<double>& values);
  static Scale powers_of(double base, const std::vector<double>& values, std::string (*label)(double));

  /// For factors around 1. The range always includes 1.
  static Scale factors(std::vector<double> values, std::string (*label)(double));

  /// From 0 to 100; a value outside lands on the edge.
  double percent(double value) const;
};

/// `style` is a list of the style sheet's classes.
class Plot {
 public:
  Plot(Scale x, Scale y) : x_(std::move(x)), y_(std::move(y)) {}

  const Scale& x() const { return x_; }
  const Scale& y() const { return y_; }

  void line(double x1, double y1, double x2, double y2, std::string_view style);
  void point(double x, double y, std::string_view style, std::string_view tooltip);

  /// A vertical line, labelled above the plot. Add these from left to right.
  void edge(double x, std::string_view name);

  /// Puts a label above the right end of a horizontal line.
  void name_level(double y, std::string_view name);

  void legend(std::string_view style, std::string_view meaning);

  Html figure(std::string_view title, std::string_view x_title, std::string_view y_title) const;

 private:
  Scale x_;
  Scale y_;
  Html lines_;
  Html points_;
  Html legend_;
  double lower_name_percent_ = -100;
};

/// A label for Scale::factors.
std::string speedup_tick(double factor);

constexpr size_t series_colours = 8;

/// The class that gives the series of this number its colour.
std::string series_style(size_t index);

/// Adds the values that an axis must cover to show the ratio. A very wide interval is clipped, to keep others legible.
void hold_interval(std::vector<double>& factors, const Ratio& ratio);

/// For a table's cell: an estimate with its interval, over lines at 1 and at `threshold`. A part that is 0 is unknown.
Html interval_bar(const Scale& scale, const Ratio& ratio, double threshold = 0);

/// For the heading of a column of such cells.
Html interval_axis(const Scale& scale);

}  // namespace tftune::app::report
