#include "gate/rules.hpp"

#include <fnmatch.h>

#include <charconv>

#include "base/fail.hpp"
#include "gate/harness/harness.hpp"

namespace tftune {
namespace {

bool any_pattern_matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return pattern_matches(pattern, name); });
}

}  // namespace

bool pattern_matches(const std::string& pattern, const std::string& name) {
  std::string glob;  // Names are full of brackets, which must stand for themselves.
  for (const char letter : pattern) glob += letter == '*' ? std::string("*") : std::string{'\\', letter};
  const auto matches = [&](const std::string& start) {
    return fnmatch((start + glob).c_str(), name.c_str(), 0) == 0 ||
           fnmatch((start + glob + " *").c_str(), name.c_str(), 0) == 0;
  };
  return matches("") || std::ranges::any_of(harness_kinds(), [&](const HarnessKind* kind) {
           return !kind->name_start.empty() && pattern.starts_with(kind->name_start) &&
                  matches(fmt::format("*{}", kind->name_separator));
         });
}

/// Rejects a bare number of 1 or more, since it could be a percentage or a ratio.
void GateRules::add_threshold(const std::string& typed) {
  const size_t number = typed.rfind('=') + 1;
  const std::string_view text = trim(std::string_view(typed).substr(number));
  double value = 0;
  const auto [rest, status] = std::from_chars(text.begin(), text.end(), value);
  const std::string_view unit = trim({rest, text.end()});
  if (status != std::errc() || !(value > 0) || !(unit == "%" ? value <= 1000 : unit.empty() && value < 1)) {
    reject("--threshold must be a slowdown above zero and up to 1000%, such as 5%, 0.05 or 'parse*=10%'; got '{}'",
           typed);
  }
  if (!unit.empty()) value /= 100;
  if (number == 0) threshold = value;
  if (number > 0) thresholds.emplace_back(trim(std::string_view(typed).substr(0, number - 1)), value);
}

/// Any line counts, since a squashed commit has its parts' trailers in the middle.
void GateRules::add_trailers(const std::string& message) {
  for (const std::string& line : split(message, '\n')) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos || lower_case(trim(line.substr(0, colon))) != lower_case(accept_trailer)) continue;
    std::string_view pattern = trim(std::string_view(line).substr(colon + 1));
    if (pattern.size() > 2 && pattern.front() == pattern.back() && pattern.find_first_of("'\"`") == 0)
      pattern = pattern.substr(1, pattern.size() - 2);
    accepted.emplace_back(pattern);
  }
}

double GateRules::threshold_of(const std::string& name) const {
  double found = threshold;
  for (const auto& [pattern, value] : thresholds) found = pattern_matches(pattern, name) ? value : found;
  return found;
}

double GateRules::least_threshold() const {
  double least = threshold;
  for (const auto& rule : thresholds) least = std::min(least, rule.second);
  return least;
}

bool GateRules::accepts(const std::string& name) const { return any_pattern_matches(accepted, name); }
bool GateRules::excuses(const std::string& name) const { return any_pattern_matches(excused, name) || accepts(name); }

}  // namespace tftune
