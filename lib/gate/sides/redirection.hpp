// Rewrites the paths in variables and commands, so that what points into the user's folders points into a side's.
#pragma once

#include "gate/shell_command.hpp"

namespace tftune {

class Redirection {
 public:
  /// Paths in `from`, however symbolic links spell it, go to `to`. The deepest `from` counts, so one that goes to
  /// itself makes an exception. With `partial`, an existing path that `to` lacks stays as it is.
  void add(const std::filesystem::path& from, const std::filesystem::path& to, bool partial = false);

  std::string in_command(std::string_view command) const;

  /// This process's variables that change.
  Environment environment() const;

 private:
  struct Root {
    std::filesystem::path to;
    bool partial;
  };

  /// The text from `begin` to `end` is to become `path`.
  struct Change {
    size_t begin, end;
    std::string path;
    bool partial;
  };

  std::optional<Change> change_at(std::string_view text, size_t begin) const;
  std::vector<Change> changes(std::string_view text) const;

  std::map<std::filesystem::path, Root, std::greater<>> roots_;  ///< By `from`, and a folder after those in it.
};

}  // namespace tftune
