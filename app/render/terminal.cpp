#include "render/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

namespace tftune::app {
namespace {

void put(std::FILE* stream, std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return (letter < ' ' && letter != '\n') || letter == 0x7f; }, '?');
  std::fwrite(text.data(), 1, text.size(), stream);
}

/// 0 unless the stream is a terminal.
size_t terminal_width(int stream = STDERR_FILENO) {
  winsize size{};
  return ioctl(stream, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

void erase_status() {
  if (terminal_width() > 0) std::fputs("\r\x1b[K", stderr);
}

}  // namespace

void print(std::string_view text) { put(stdout, std::string(text)); }

void warn(std::string_view message) {
  std::fflush(stdout);
  erase_status();
  put(stderr, fmt::format("tftune: {}\n", message));
}

void print_json(const Json& json) { print(dump(json, 2) + "\n"); }

size_t output_width() {
  const size_t width = terminal_width(STDOUT_FILENO);
  return width > 0 ? std::max<size_t>(width, 20) : 100;
}

std::string wrapped(std::string_view text, size_t width, size_t indent) {
  const size_t room = width - indent;
  std::string lines;
  while (!text.empty()) {
    size_t end = text.size() <= room ? text.size() : text.rfind(' ', room);
    if (end == text.npos || end == 0) {
      // Not within a character of UTF-8.
      for (end = room; end > 1 && (text[end] & 0xC0) == 0x80;) --end;
    }
    lines += fmt::format("{:{}}{}\n", "", indent, text.substr(0, end));
    text = trim(text.substr(end));
  }
  return lines;
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_.push_back(heading.starts_with('>'));
    if (right_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

std::string Table::text() const {
  std::vector<size_t> widths(right_.size());
  for (const auto& row : rows_) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      if (widths[column] == 0) continue;
      line += right_[column] ? fmt::format("{:>{}}  ", row[column], widths[column])
                             : fmt::format("{:<{}}  ", row[column], widths[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

void StatusLine::show(const std::string& subject, const std::string& detail) {
  const std::string line = detail.empty() ? subject : subject + ": " + detail;
  if (const size_t width = terminal_width(); width > 0) {
    erase_status();
    put(stderr, line.substr(0, width - 1));
  } else if (subject != subject_) {
    put(stderr, line + "\n");
  }
  subject_ = subject;
}

void StatusLine::clear() {
  if (!subject_.empty()) erase_status();
  subject_.clear();
}

std::string format_speedup(const Ratio& ratio) {
  return fmt::format("{:.2f}x ({:.2f}-{:.2f})", 1 / ratio.estimate, 1 / ratio.high, 1 / ratio.low);
}

std::string format_outcome(const Evidence& evidence) {
  if (!evidence.baseline.empty()) return "the default failed";
  if (evidence.ratio.estimate >= 1) return "default kept";
  return (evidence.ratio.is_gain() ? "" : "a tie: ") + format_speedup(evidence.ratio);
}

Config changed_knobs(const Config& config, const Config& base) {
  Config changed;
  std::ranges::set_difference(config, base, std::inserter(changed, changed.end()), std::less<>());
  return changed;
}

}  // namespace tftune::app
