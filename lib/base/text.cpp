#include "base/text.hpp"

#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"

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

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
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

std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
  std::string result;
  for (size_t at = 0; (at = text.find(old)) != text.npos; text.remove_prefix(at + old.size()))
    result.append(text.substr(0, at)).append(with);
  return result.append(text);
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+,:@";
  if (!text.empty() && text.find_first_not_of(plain) == text.npos) return std::string(text);
  return "'" + replaced(text, "'", R"('\'')") + "'";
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
