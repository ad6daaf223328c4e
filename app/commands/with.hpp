// The option --with and the flags after "--", which `tune` and `bench` share.
#pragma once

#include <CLI/CLI.hpp>

#include "tune/llama/bench.hpp"
#include "tune/workload/selection.hpp"

namespace tftune::app {

class WithLlama {
 public:
  /// `flags` are the words after "--".
  CLI::Option* add_to(CLI::App& parser, const char* help, const llama::CommandLine& flags);

  /// Throws for flags without the option.
  bool is_given() const;

  /// The types of cache in the selection's attributes become flags, unless the user gave those.
  llama::BenchRequest request(const Selection& selection, const Workload& workload,
                              const std::atomic<bool>* interrupted) const;

  /// Loads the plug-in, which a measured side must not stop for lack of a profile.
  static Environment plugin();

 private:
  std::string program_;
  llama::CommandLine flags_;
};

}  // namespace tftune::app
