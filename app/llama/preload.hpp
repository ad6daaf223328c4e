// Gets the ggml plug-in into the programs that this process starts or becomes.
#pragma once

#include <string>

namespace tftune::app {

/// Adds the plug-in to this process's LD_PRELOAD. Throws if it is not installed.
void preload_plugin();

/// Whether the program is one that the loader never sees, so that nothing can be preloaded. A bare name is looked up in
/// PATH.
bool is_static_program(const std::string& program);

}  // namespace tftune::app
