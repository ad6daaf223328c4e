// llama.cpp's own settings, as a profile holds them and as its programs take them.
#pragma once

#include "llama/programs.hpp"
#include "tftune/context.hpp"
#include "tune/workload/checkpoint.hpp"

namespace tftune::app {

/// The settings are the knobs of a user's kernel of this name.
constexpr const char* llama_kernel_name = "llama.cpp";

/// A model is known by the names, types and shapes of its tensors, which stay when it is renamed, split or fine-tuned.
Shape llama_shape(const Checkpoint& model);

/// The flags for the knobs that the config has.
CommandLine llama_flags(const Config& config);

/// Appends the flags for the settings that the profile has for the command's model, except for those that the user has
/// set or that could break the run. If the profile has any settings, says what it added, and why it left out the rest.
void add_llama_settings(const Context& context, CommandLine& command);

}  // namespace tftune::app
