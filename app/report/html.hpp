// Markup as a type of its own, so that text from an input file is always escaped.
#pragma once

#include <string>

#include "base/text.hpp"

namespace tftune::app::report {

struct Html {
  std::string markup;

  bool empty() const { return markup.empty(); }
  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

/// The result is safe as an element's content and in a quoted attribute.
std::string escaped(std::string_view text);

/// Formats as fmt does, and escapes every argument that is neither Html nor a number.
template <class... Args>
Html html(const char* markup, const Args&... arguments) {
  [[maybe_unused]] const auto safe = []<class Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, Html>) {
      return std::string_view(value.markup);
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return value;
    } else {
      return escaped(value);
    }
  };
  return {fmt::format(fmt::runtime(markup), safe(arguments)...)};
}

/// Nothing if the content is empty.
template <class Content>
Html unless_empty(const char* markup, const Content& content) {
  return content.empty() ? Html{} : html(markup, content);
}

/// A headline figure.
Html tile(std::string_view figure, std::string_view meaning);

/// Three significant digits, and no exponent in the usual range.
std::string figure_text(double value);
std::string time_text(double nanoseconds);
std::string times_text(double factor);

/// "+4.2%" for 1.042.
std::string change_text(double factor);

}  // namespace tftune::app::report
