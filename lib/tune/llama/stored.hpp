// Finds the settings that a profile has for a run of llama.cpp, and leaves out those that must not be passed on.
#pragma once

#include "tune/llama/settings.hpp"

namespace tftune::llama {

struct Stored {
  Config config{};
  Additions additions{};
  /// What was added, what that costs, and why the rest was left out. It is empty if the profile has no settings.
  std::string account{};
  /// False if a gain is lost since they are for another run, or since the machine has no room for one now. That the
  /// user's own flags take the place of some is no fault.
  bool applies = true;
};

bool has_settings(const Context& context);

/// With `has_one_thread_count`, as llama-bench has, a number of threads is passed on only if it suits all the tests.
Stored stored_settings(const Context& context, const Program& program, const Options& options,
                       bool has_one_thread_count);

}  // namespace tftune::llama
