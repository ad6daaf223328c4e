// Gets the ggml plug-in into a program.
#pragma once

#include "tune/measure/command.hpp"

namespace tftune::llama {

/// `libraries` leads from the folder of this executable to that of the installed libraries. Throws if the plug-in is
/// not installed.
std::filesystem::path find_plugin(const std::filesystem::path& libraries);

/// The variables that load the plug-in, besides what this process preloads. Throws if the loader cannot take its path.
Environment plugin_environment(const std::filesystem::path& plugin);

/// Says so if the program is one that the loader never sees; else it is empty. A bare name is looked up in PATH.
std::string why_not_preloaded(const std::string& program);

}  // namespace tftune::llama
