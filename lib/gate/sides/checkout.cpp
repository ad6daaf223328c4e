#include "gate/sides/checkout.hpp"

#include <sys/stat.h>

#include <cstring>
#include <fstream>

#include "base/arithmetic.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// A header of 16 bytes, then records. Each starts with its size, whose top bit is clear if it is a padded path and a
/// checksum.
void add_ninja_inputs(const fs::path& file, std::set<std::string>& inputs) {
  const std::string bytes = read_file(file, gibi);
  for (size_t at = 16, size = 0; at + 4 <= bytes.size(); at += 4 + size) {
    uint32_t header = 0;
    std::memcpy(&header, &bytes[at], sizeof header);
    size = header & 0x7FFFFFFFU;
    if (size == header && size > 4) inputs.insert(file.parent_path() / bytes.substr(at + 4, size - 4).c_str());
  }
}

/// The absolute paths of a rule for make.
void add_make_inputs(const fs::path& file, std::set<std::string>& inputs) {
  std::ifstream rule(file);
  for (std::string word; rule >> word;) {
    for (std::string rest; word.size() > 1 && word.ends_with('\\') && rule >> rest; word += rest) word.back() = ' ';
    if (word.starts_with('/')) inputs.insert(word);
  }
}

/// Build tools notice only an input that has become newer. This changes for what they miss: a header outside that was
/// replaced by an older one, or a new source that hides a header. It is empty if the build itself unpacks or copies
/// inputs with their old times, since the next one may bring others.
std::string inputs_stamp(const SideFolder& side, const Sources& sources) {
  std::set<std::string> inputs;
  for (const auto& entry : fs::recursive_directory_iterator(side.top, fs::directory_options::skip_permission_denied)) {
    if (entry.is_symlink() || !entry.is_regular_file()) continue;
    if (entry.path().filename() == ".ninja_deps") add_ninja_inputs(entry.path(), inputs);
    if (entry.path().extension() == ".d") add_make_inputs(entry.path(), inputs);
  }
  std::string stamp;
  std::set<fs::path> names;
  for (const std::string& text : inputs) {
    const fs::path input = text;
    if (input.extension() != ".rs") names.insert(input.filename());
    if (!lies_in(input, side.top)) {
      stamp += input.native() + file_stamp(input);
    } else if (struct stat status{}; stat(input.c_str(), &status) == 0 && status.st_mtime + 2 < status.st_ctime &&
                                     !sources.holds(input.lexically_normal().lexically_relative(side.tree))) {
      return "";
    }
  }
  for (const auto& [place, from] : sources.files) {
    if (names.contains(place.filename())) stamp += place.native();
  }
  return hashed_name(stamp);
}

bool is_tracked_output(const fs::path& path) {
  const std::string name = path.filename();
  const fs::path folder = path.parent_path();
  if (folder.filename() == "CMakeFiles") return name.ends_with(".dir");
  // CMake checks the commit of a clone that FetchContent made.
  if (folder.filename() == "_deps" && (name.ends_with("-src") || name.ends_with("-subbuild")))
    return fs::exists(folder / (name.substr(0, name.rfind('-')) + "-src/.git"));
  if (name == ".fingerprint" || name == "deps" || name == "build" || name == "incremental")
    return fs::exists(folder / ".fingerprint");
  if (name == ".rustc_info.json" || name == "CACHEDIR.TAG") return fs::exists(folder / ".rustc_info.json");
  return name == ".ninja_deps" || name == ".ninja_log";
}

bool is_copy_of(const fs::path& copy, const fs::path& source) {
  const fs::file_status one = fs::symlink_status(copy);
  const fs::file_status other = fs::symlink_status(source);
  if (one.type() != other.type() || one.permissions() != other.permissions()) return false;
  if (fs::is_symlink(one)) return fs::read_symlink(copy) == fs::read_symlink(source);
  // uv builds a project again only if this file is new, and what it built is gone.
  if (copy.filename() == "pyproject.toml" || fs::file_size(copy) != fs::file_size(source)) return false;
  std::ifstream left(copy);
  std::ifstream right(source);
  return std::equal(std::istreambuf_iterator(left), {}, std::istreambuf_iterator(right), {});
}

bool sweep_checkout(const fs::path& folder, const SideFolder& side, const Sources& sources, bool keep) {
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add);
  bool kept = false;
  std::vector<fs::path> folders;
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const fs::path place = entry.path().lexically_relative(side.tree);
    if (keep && !entry.is_symlink() && !sources.holds(place) && is_tracked_output(entry)) {
      kept = true;
    } else if (!entry.is_symlink() && entry.is_directory()) {
      if (entry != side.ccache) folders.push_back(entry);
    } else if (!sources.files.contains(place) || !is_copy_of(entry, sources.files.at(place))) {
      files.push_back(entry);
    }
  }
  for (const fs::path& file : files) fs::remove(file);
  for (const fs::path& inner : folders) {
    kept |= sweep_checkout(inner, side, sources, keep);
    if (fs::is_empty(inner)) fs::remove(inner);
  }
  return kept;
}

}  // namespace

bool update_checkout(const SideFolder& side, const Sources& sources, bool keep) {
  fs::create_directories(side.top);
  std::string seal;
  std::ifstream(side.top / "seal") >> seal;
  fs::remove(side.top / "seal");
  const bool kept =
      sweep_checkout(side.top, side, sources, keep && !seal.empty() && seal == inputs_stamp(side, sources));
  fs::create_directories(side.tree);
  for (const auto& [place, from] : sources.files) {
    const fs::path copy = side.tree / place;
    if (fs::exists(fs::symlink_status(copy))) continue;
    fs::create_directories(copy.parent_path());
    if (fs::is_directory(fs::symlink_status(from))) {
      fs::create_directory(copy);
    } else {
      fs::copy(from, copy, fs::copy_options::copy_symlinks);
    }
  }
  return kept;
}

void seal_checkout(const SideFolder& side, const Sources& sources) {
  const std::string stamp = inputs_stamp(side, sources);
  std::ofstream(side.top / "seal") << stamp;
}

}  // namespace tftune
