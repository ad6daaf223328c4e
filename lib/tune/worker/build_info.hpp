// What a worker tells a gate about its build: its ops, its standard problems, and the config that it would run.
#pragma once

#include "base/json.hpp"
#include "tune/workload/selection.hpp"

namespace tftune {

/// The worker protocol that docs/reference/gate.md specifies. A later release may add versions, but must still support
/// this one.
constexpr int worker_protocol = 1;

/// Asks for the standard problems that match these selectors.
Json suite_request(const Selection& selection);

class BuildInfoServer {
 public:
  /// Nothing for a request that is not "hello", "suite" or "choose".
  std::optional<Json> answer(const Json& request);

 private:
  /// Made at the first request that needs it, with the profile that "hello" named.
  const Context& context();

  std::string profile_;
  std::optional<Context> context_;
};

}  // namespace tftune
