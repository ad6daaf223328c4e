// Text for a terminal: results on standard output, everything else on standard error.
#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "problem/text.hpp"
#include "profile/profile.hpp"

namespace tftune::app {

/// Names from files may hold control characters; both functions show those as "?".
void print(std::string_view text);
void warn(std::string_view message);

void print_json(const Json& json);

/// The columns of the terminal that standard output is on, or 100 for a log.
size_t output_width();

/// Lines of at most `width` bytes with their indent, broken between words where that can be done.
std::string wrapped(std::string_view text, size_t width, size_t indent = 0);

/// Columns as wide as their widest cell.
class Table {
 public:
  /// A heading that starts with ">" has its column aligned to the right.
  explicit Table(std::vector<std::string> headings);
  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  std::string text() const;

 private:
  std::vector<bool> right_;
  std::vector<std::vector<std::string>> rows_;
};

/// One line that is rewritten in place on a terminal. In a log it appears each time its subject changes.
class StatusLine {
 public:
  ~StatusLine() { clear(); }
  void show(const std::string& subject, const std::string& detail);
  void clear();

 private:
  std::string subject_;
};

/// "1.25x (1.21-1.30)" for a time ratio of 0.8.
std::string format_speedup(const Ratio& ratio);

/// The speed-up, or that the default was kept, tied with the config, or failed.
std::string format_outcome(const Evidence& evidence);

/// The knobs of `config` whose values differ from those in `base`.
Config changed_knobs(const Config& config, const Config& base);

}  // namespace tftune::app
