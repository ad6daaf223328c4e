// Which of the user's functions a sample belongs to, under a name that is the same in two builds.
#pragma once

#include <array>
#include <set>

#include "gate/attribution/perf.hpp"

namespace tftune {

/// Code without symbols has its library's name in brackets, or this one.
inline const std::string unnamed_program = "[the program]";
inline const std::string go_collector = "[garbage collector]";  ///< Its own threads, whatever function they are in.

/// Time in the language's own library, such as in memcpy or malloc, belongs to the function that called it.
struct SampleOwner {
  std::string function;
  std::string caller{};     ///< The next function of the user's, if it is known.
  std::string callee{};     ///< The library's function that `function` was in, if any.
  bool is_library = false;  ///< The stack has no function of the user's, and `function` is its innermost.
  bool in_python = false;   ///< The stack is the interpreter's, and shows no function that is written in Python.
};

/// For the stacks of the two sides. Inlined functions count if both have debug information that is quick to read.
std::map<CallStack, SampleOwner> owners_of(const std::array<std::set<CallStack>, 2>& stacks, Perf& perf);

}  // namespace tftune
