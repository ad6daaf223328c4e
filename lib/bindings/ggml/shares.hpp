// The time that the process has spent in each of ggml's ops, and the tables of `tftune run --explain`.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string_view>

namespace tftune::ggml {

/// A row of a table. The texts must last as long as the process, as ggml's names do.
struct Step {
  std::string_view op, kind{}, note{};
  bool served = false;  ///< By tftune, and not by ggml.

  auto operator<=>(const Step&) const = default;  // NOLINT(modernize-use-nullptr): misreads the implied "< 0"
};

using StepTimes = std::map<Step, double>;  ///< In seconds.

/// Call this once, before any graph. The child of a fork prints only the graphs that it has run itself.
void print_shares_at_exit();

/// Safe to call from many threads. `tokens` is zero if it is not known.
void add_graph(int64_t tokens, const StepTimes& times);

}  // namespace tftune::ggml
