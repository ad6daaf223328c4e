// Finds out which framework two commands use, also behind make or a script, and lists their benchmarks.
#pragma once

#include "gate/command_side.hpp"

namespace tftune {

struct Listing {
  const HarnessKind* kind = nullptr;
  std::array<Names, 2> names{};
  std::string note{};  ///< Why a command that looked like a suite is timed as a process.
};

/// `asked` is null unless the user named a harness. Throws Settled if a side fails, and Error if the commands cannot be
/// gated. `listing.kind` is set then too.
void list_benchmarks(CommandSides& sides, const HarnessKind* asked, Listing& listing);

}  // namespace tftune
