#include "report/html.hpp"

#include <cmath>

namespace tftune::app::report {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool control = (static_cast<unsigned char>(letter) < ' ' && letter != '\n') || letter == 0x7f;
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      result += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      result += control ? '?' : letter;
    }
  }
  return result;
}

Html tile(std::string_view figure, std::string_view meaning) {
  return html("<div class=\"tile\"><b>{}</b><span>{}</span></div>", figure, meaning);
}

std::string figure_text(double value) {
  return value >= 999.5 && value < 1e7 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string time_text(double nanoseconds) {
  std::string text = format_duration(nanoseconds);
  return text.ends_with("us") ? text.replace(text.size() - 2, 1, "µ") : text;
}

std::string times_text(double factor) {
  return factor < 100 ? fmt::format("{:.2f}×", factor) : figure_text(factor) + "×";
}

std::string change_text(double factor) {
  const double percent = std::abs(100 * (factor - 1));
  return fmt::format("{}{}%", factor < 1 ? "−" : "+",
                     percent < 10 ? fmt::format("{:.1f}", percent) : figure_text(std::round(percent)));
}

}  // namespace tftune::app::report
