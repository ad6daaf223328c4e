// The selectors that `bench`, `tune` and `profile` share, and the parsers of their values.
#pragma once

#include <CLI/CLI.hpp>

#include "tune/workload/selection.hpp"

namespace tftune::app {

/// The selector options as the user typed them, before parsing.
class Selectors {
 public:
  void add_to(CLI::App& parser);
  Selection parse() const;

  /// Whether any option names problems.
  bool names_problems() const {
    return !ops_.empty() || !shapes_.empty() || !model_.empty() || !recording_.empty() || !spec_.empty();
  }

 private:
  std::vector<std::string> ops_, shapes_, attributes_;
  std::string dtype_, device_, threads_, cache_, model_, batches_, context_, purpose_, recording_, spec_;
};

/// "4096", "64Ki", "1Mi", "2Gi"; K, M and G are powers of 1000. At least 1.
int64_t parse_count(std::string_view text, std::string_view what);

/// "m=8,n=4096,k=4096" or "dims=32x64x56x56".
Shape parse_shape(std::string_view text);

/// "kc=256,microkernel=6x16". A spec's knobs are taken `as_typed`: case is kept, and suffixes are not expanded.
Config parse_config(std::string_view text, bool as_typed = false);

/// "500ms", "60s", "5m", "1h", or seconds without a unit.
double parse_seconds(std::string_view text);

/// Refuses an empty value, which is what an unset shell variable gives.
const CLI::Validator& not_empty();

/// An option that takes one value each time it is given. `type` is the value's name in the help.
template <class Value>
CLI::Option* add_value(CLI::App& parser, const char* name, Value& value, const char* type, const char* help) {
  return parser.add_option(name, value, help)->type_name(type)->check(not_empty())->allow_extra_args(false);
}

}  // namespace tftune::app
