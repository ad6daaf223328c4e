// The one rule and the one writer for every output file that is not a profile.
#pragma once

#include <filesystem>
#include <vector>

namespace tftune::app {

/// Throws, before any work is done, if the file that `option` names cannot be written, is a profile, or is among the
/// `taken` files, which the command reads or writes otherwise.
void check_output(std::string_view option, const std::filesystem::path& file,
                  const std::vector<std::filesystem::path>& taken);

/// A failure leaves the old file whole. Only what cannot be replaced, such as a pipe, is written in place.
void write_output(const std::filesystem::path& file, std::string_view bytes);

}  // namespace tftune::app
