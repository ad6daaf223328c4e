// Keeps a side's folder from one gate to the next, so that its build is quick but cannot be stale.
//
// A source that has not changed keeps its time. Of what a build left, only compilers' output stays, and only where
// CMake or Cargo tracks its inputs. Everything else is made again: configuration, generated files, programs and
// libraries.
#pragma once

#include "gate/git/sources.hpp"

namespace tftune {

/// Where a side keeps what.
struct SideFolder {
  std::filesystem::path top;
  std::filesystem::path tree = top / "tree";      ///< The sources.
  std::filesystem::path prefix = top / "prefix";  ///< What its build installs.
  std::filesystem::path ccache = top / "ccache";
};

/// Makes the tree a copy of the sources, and removes all else but ccache's files and, with `keep`, that output if
/// seal_checkout vouched for it. Says whether any such output stayed.
bool update_checkout(const SideFolder& side, const Sources& sources, bool keep);

/// Records what the compilers read. Call it once no more builds will run, and not after one that was cut short.
void seal_checkout(const SideFolder& side, const Sources& sources);

}  // namespace tftune
