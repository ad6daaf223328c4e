// The files that make up one version of a project.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <vector>

namespace tftune {

/// Whether the path is the folder or lies in it, by their names alone.
inline bool lies_in(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(path, folder).in2 == folder.end();
}

/// A program, a library or an object file.
inline bool is_compiled(const std::filesystem::path& file) {
  std::string start(8, '\0');
  std::error_code missing;
  if (std::filesystem::is_regular_file(file, missing)) std::ifstream(file).read(start.data(), std::ssize(start));
  return start.starts_with("\177ELF") || start == "!<arch>\n";
}

/// A place is a path from the top of the tree.
struct Sources {
  /// The repository itself, or a submodule.
  struct Part {
    std::filesystem::path place;
    std::filesystem::path origin;  ///< Where the user has it.
    std::string commit;
    std::string index;  ///< As `git ls-files --stage -z` prints it.
  };

  /// Whether a file is at this place, or under it.
  bool holds(const std::filesystem::path& place) const {
    const auto next = files.lower_bound(place);
    return next != files.end() && lies_in(next->first, place);
  }

  /// Leaves out what git does not track at this place, or under it.
  void drop_untracked(const std::filesystem::path& place) {
    for (auto next = untracked.lower_bound(place); next != untracked.end() && lies_in(*next, place); ++next) {
      // It may be a whole repository.
      while (holds(*next)) files.erase(files.lower_bound(*next));
      std::erase_if(parts, [&](const Part& part) { return lies_in(part.place, *next); });
    }
  }

  std::map<std::filesystem::path, std::filesystem::path> files;  ///< By place: what to copy there.
  std::set<std::filesystem::path> untracked;                     ///< The places of those that git does not track.
  std::vector<Part> parts;
};

}  // namespace tftune
