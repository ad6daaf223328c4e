// The file that --t4 names.
#pragma once

#include <CLI/CLI.hpp>

#include "tftune/tune.hpp"

namespace tftune::app {

/// Does nothing unless the option is given.
class T4File {
 public:
  CLI::Option* add_to(CLI::App& parser);

  /// Throws, before anything is measured, unless there is exactly one problem and the file may be overwritten.
  void check(size_t problems, const std::filesystem::path& profile) const;

  /// Costs are nanoseconds.
  void write(const std::vector<Evaluation>& evaluations) const;

 private:
  std::string file_;
};

}  // namespace tftune::app
