// llama.cpp's own settings, as a profile holds them and as its programs take them.
#pragma once

#include <set>

#include "tftune/user_kernel.hpp"
#include "tune/llama/options.hpp"
#include "tune/workload/checkpoint.hpp"

namespace tftune::llama {

/// What llama-server runs with, given the number of threads that it chooses. With 0, that choice is left to it.
Config default_settings(int64_t threads);

/// Profiles hold the settings as the knobs of this kernel. `threads` are the numbers of threads to try.
UserKernel settings_kernel(const Config& defaults, const std::set<int64_t>& threads);

/// A model is known by the names, types and shapes of its tensors, which stay when it is renamed, split or fine-tuned.
Shape shape_of(const Checkpoint& model);

/// The flags for the knobs that the config has.
CommandLine flags_of(const Config& config);

/// Appends the flags for the settings that the profile has for the command's model, except for those that the user has
/// set or that could break the run. Returns what it added, and why it left out the rest; that is empty if the profile
/// has no settings.
std::string add_settings(const Context& context, CommandLine& command);

}  // namespace tftune::llama
