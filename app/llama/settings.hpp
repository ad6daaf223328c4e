// llama.cpp's own settings, as a profile holds them and as its programs take them.
#pragma once

#include <filesystem>

#include "llama/programs.hpp"
#include "tftune/context.hpp"

namespace tftune::app {

/// The settings are the knobs of a user's kernel of this name.
constexpr const char* llama_kernel_name = "llama.cpp";

/// A model is known by the size of its file, which stays when it is renamed, shipped or fine-tuned.
Shape llama_shape(const std::filesystem::path& model);

/// The flags for the knobs that the config has.
CommandLine llama_flags(const Config& config);

/// The model file that one of llama.cpp's programs would load; empty if the command names none that exists.
std::filesystem::path model_of(const CommandLine& command);

/// Appends the flags for the settings that the profile has for the command's model, except for those that the user has
/// set. Says what it added, or why it added none.
void add_llama_settings(const Context& context, CommandLine& command);

}  // namespace tftune::app
