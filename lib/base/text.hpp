// Sizes, times and lists as people read and type them. Nothing here depends on the locale.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <string_view>
#include <vector>

namespace tftune {

std::string format_bytes(double bytes);
std::string format_duration(double nanoseconds);

/// Large whole multiples keep the suffix that parse_count reads: 67108864 is "64Mi".
std::string format_count(int64_t count);

/// "1 problem", "2 problems".
std::string counted(int64_t count, std::string_view noun);

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);

/// With each `old`, which is not empty, replaced.
std::string replaced(std::string_view text, std::string_view old, std::string_view with);

/// Quoted if a shell would not take it as it is.
std::string shell_word(std::string_view text);

/// The trimmed pieces between separators.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace tftune
