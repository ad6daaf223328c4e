// The one rule and the one writer for every output file that is not a profile.
#pragma once

#include <CLI/CLI.hpp>

#include "tftune/tune.hpp"

namespace tftune::app {

/// Throws, before any work is done, if the file that `option` names cannot be written, is a profile, or is among the
/// `taken` files, which the command reads or writes otherwise.
void check_output(std::string_view option, const std::filesystem::path& file,
                  const std::vector<std::filesystem::path>& taken);

/// A failure leaves the old file whole. Only what cannot be replaced, such as a pipe, is written in place.
void write_output(const std::filesystem::path& file, std::string_view bytes);

/// The file that --t4 names. Does nothing unless the option is given.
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
