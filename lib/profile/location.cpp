// Where profiles are found when the caller names none.
#include <algorithm>
#include <cstdlib>

#include "profile/profile.hpp"

namespace tftune {
namespace {

std::filesystem::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace

std::filesystem::path user_profile_path() {
  // The XDG specification has a relative path ignored.
  if (const auto config = path_in("XDG_CONFIG_HOME"); config.is_absolute()) return config / "tftune/profile.json";
  const auto home = path_in("HOME");
  return home.empty() ? home : home / ".config/tftune/profile.json";
}

std::filesystem::path environment_profile_path() { return path_in("TFTUNE_PROFILE"); }

std::vector<std::filesystem::path> installed_profile_paths() {
  std::vector<std::filesystem::path> files;
  std::error_code no_folder;
  for (const auto& file : std::filesystem::directory_iterator(TFTUNE_INSTALLED_PROFILES, no_folder)) {
    if (file.path().extension() == ".json" && file.path().stem().extension() != ".schema") files.push_back(file.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace tftune
