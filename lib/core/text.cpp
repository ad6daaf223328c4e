#include "core/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"

namespace tftune {
namespace {

template <size_t Count>
std::string with_unit(double value, double step, const std::array<const char*, Count>& units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < Count; ++unit) value /= step;
  return value >= 999.5 ? fmt::format("{:.0f} {}", value, units[unit]) : fmt::format("{:.3g} {}", value, units[unit]);
}

}  // namespace

std::string format_bytes(double bytes) {
  return with_unit(bytes, 1024, std::array{"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}

std::string format_duration(double nanoseconds) {
  return with_unit(nanoseconds, 1000, std::array{"ns", "us", "ms", "s"});
}

std::string format_count(int64_t count) {
  if (count >= gibi && count % gibi == 0) return fmt::format("{}Gi", count / gibi);
  if (count >= mebi && count % mebi == 0) return fmt::format("{}Mi", count / mebi);
  if (count >= 32 * kibi && count % (32 * kibi) == 0) return fmt::format("{}Ki", count / kibi);
  return std::to_string(count);
}

std::string format_shape(const Shape& shape) {
  std::vector<std::string> parts;
  for (const auto& [name, extents] : shape) {
    parts.push_back(extents.size() == 1 ? fmt::format("{}={}", name, format_count(extents[0]))
                                        : fmt::format("{}={}", name, fmt::join(extents, "x")));
  }
  // A matrix product reads m, n, k, which is the one order here that the alphabet does not give.
  if (const auto k = shape.find("k"); k != shape.end()) {
    const auto place = parts.begin() + std::distance(shape.begin(), k);
    std::rotate(place, place + 1, parts.end());
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

std::string to_string(CacheState cache) { return cache == CacheState::hot ? "hot" : "cold"; }

std::string to_string(const Config::mapped_type& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string to_string(const Problem& problem) {
  std::string text = problem.op + " " + problem.dtype;
  if (!problem.shape.empty()) text += " " + format_shape(problem.shape);
  for (const auto& [name, value] : problem.attributes) text += fmt::format(" {}={}", name, value);
  const std::string place = problem.device == "cpu"
                                ? fmt::format("{} thread{}", problem.threads, problem.threads == 1 ? "" : "s")
                                : problem.device;
  return fmt::format("{} ({}, {})", text, place, to_string(problem.cache));
}

std::string to_string(const Config& config) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : config) parts.push_back(name + "=" + to_string(value));
  return fmt::format("{}", fmt::join(parts, ","));
}

std::string to_string(Source source) {
  return std::array{"exact", "nearest", "default", "override"}.at(static_cast<size_t>(source));
}

std::string to_string(const Choice& choice) {
  return fmt::format("{}\n  config: {}\n  source: {} ({})", to_string(choice.problem), to_string(choice.config),
                     to_string(choice.source), choice.reason);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    pieces.emplace_back(trim(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return pieces;
}

}  // namespace tftune
