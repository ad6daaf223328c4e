// Throws a formatted Error.
#pragma once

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
