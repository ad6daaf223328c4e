// The environment variables by which a user keeps work with ggml.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <set>
#include <sstream>
#include <string>

namespace tftune::ggml {

inline std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; });
  return text;
}

/// The words between a variable's commas and spaces, in lower case; none if it is unset.
inline std::set<std::string> words_in(const char* variable) {
  const char* const value = std::getenv(variable);
  std::string list = in_lower_case(value != nullptr ? value : "");
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace tftune::ggml
