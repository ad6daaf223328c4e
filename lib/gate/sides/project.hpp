// What all sides of a gate share: the user's tree, the commands, and what is lent from that tree.
#pragma once

#include "gate/git/sources.hpp"

namespace tftune {

struct Project {
  std::filesystem::path top;      ///< Of the user's tree.
  std::filesystem::path working;  ///< The working directory's place in it.
  std::string command, build;
  std::vector<std::string> words{};  ///< Of both commands, as shell_words gives them.
  Sources snapshot{};
  std::vector<std::filesystem::path> shared{};  ///< The places that --share lends.
  std::vector<std::filesystem::path>
      tools{};  ///< Folders and programs that are no part of it, though they may lie in it.

  bool lends(const std::filesystem::path& file) const {
    return std::ranges::any_of(shared, [&](const auto& place) { return lies_in(file, top / place); }) ||
           std::ranges::any_of(tools, [&](const auto& tool) { return lies_in(file, tool); });
  }
};

}  // namespace tftune
