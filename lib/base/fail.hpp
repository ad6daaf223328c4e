// Throws a formatted Error.
#pragma once

#include <algorithm>

#include "base/text.hpp"
#include "tftune/error.hpp"

namespace tftune {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// The common case: the caller's input is wrong.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::invalid_input, format, std::forward<Args>(args)...);
}

/// The name of an enumerator, from its type's names in their order. `type` is as in "a DType", for the message.
template <class Enum>
std::string name_among(const std::vector<std::string>& names, Enum value, const char* type) {
  if (static_cast<size_t>(value) >= names.size()) reject("{} is not {}", static_cast<int>(value), type);
  return names[static_cast<size_t>(value)];
}

/// The place of `name` among `names`. Throws, saying what `what` must be, if it is not there.
inline size_t index_among(const std::vector<std::string>& names, std::string_view name, std::string_view what) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) reject("{} must be one of {}; got '{}'", what, fmt::join(names, ", "), name);
  return found - names.begin();
}

/// Runs `body`, and puts `where` (a file's name, a place in it) before the message of any Error.
template <class Body>
auto in_context(std::string_view where, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", where, error.what());
  }
}

}  // namespace tftune
