// Which entry of a profile serves each problem of a workload: the output of `profile explain`, and part of `check`'s.
#pragma once

#include "base/json.hpp"
#include "profile/lookup.hpp"

namespace tftune::app {

Json lookups_json(const std::vector<Lookup>& lookups);

/// How many problems have an entry of their own, a neighbour's or none; with `all`, or if they are few, also a row for
/// each.
std::string coverage_text(const std::vector<Lookup>& lookups, bool all);

}  // namespace tftune::app
