// The variables that keep what build tools install and cache inside one side's folder.
#pragma once

#include "gate/sides/checkout.hpp"
#include "gate/sides/project.hpp"
#include "gate/sides/redirection.hpp"
#include "gate/tool_runner.hpp"

namespace tftune {

/// Changes with the CPU, the compilers, the system's packages and the variables that builds usually read.
std::string toolchain_stamp();

/// Takes for tools, and not for sources, what a variable such as CARGO_HOME puts into the tree, as in many a CI job.
void find_tools_in_tree(Project& project);

/// Also redirects Cargo's folders, if they lie outside.
Environment own_places(const Project& project, const SideFolder& side, ToolRunner& tools, Redirection& redirection);

/// The same, with the compilers behind ccache if it is installed. A timed command must not get it.
Environment with_ccache(Environment environment, const SideFolder& side);

}  // namespace tftune
