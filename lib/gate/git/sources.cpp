#include "gate/git/sources.hpp"

#include <fstream>

namespace tftune {

bool is_compiled(const std::filesystem::path& file) {
  std::string start(8, '\0');
  std::error_code missing;
  if (std::filesystem::is_regular_file(file, missing)) std::ifstream(file).read(start.data(), std::ssize(start));
  return start.starts_with("\177ELF") || start == "!<arch>\n";
}

void Sources::drop_untracked(const std::filesystem::path& place) {
  for (auto next = untracked.lower_bound(place); next != untracked.end() && lies_in(*next, place); ++next) {
    // It may be a whole repository.
    while (holds(*next)) files.erase(files.lower_bound(*next));
    std::erase_if(parts, [&](const Part& part) { return lies_in(part.place, *next); });
  }
}

}  // namespace tftune
