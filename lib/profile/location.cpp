// Where profiles are found when the caller names none.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

#include "profile/profile.hpp"
#include "tftune/context.hpp"

namespace tftune {
namespace {

std::filesystem::path path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// Beside the executable or shared library that holds this code, so that an installed copy can be moved. For a program
/// that links the static library, under the prefix that it was built for, else where the Debian package puts them.
std::filesystem::path installed_folder() {
  Dl_info ignored{};
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&path_in), &ignored, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  std::error_code absent;
  const auto file =
      std::filesystem::canonical(module != nullptr && *module->l_name != 0 ? module->l_name : "/proc/self/exe", absent);
  const auto prefix = file.parent_path().parent_path();
  // auditwheel moves a wheel's executable into a folder beside the Python package.
  for (const auto& folder : {prefix / "share/tftune/profiles", prefix / "tftune/share/tftune/profiles",
                             std::filesystem::path(TFTUNE_INSTALLED_PROFILES)}) {
    if (folder.is_absolute() && std::filesystem::is_directory(folder, absent)) return folder;
  }
  return "/usr/share/tftune/profiles";
}

}  // namespace

std::filesystem::path user_folder(const char* variable, const char* usual) {
  // The XDG specification has a relative path ignored.
  if (const auto named = path_in(variable); named.is_absolute()) return named / "tftune";
  const auto home = path_in("HOME");
  return home.empty() ? home : home / usual / "tftune";
}

std::filesystem::path environment_profile_path() { return path_in("TFTUNE_PROFILE"); }

std::filesystem::path usual_profile_path() {
  if (auto named = environment_profile_path(); !named.empty()) return named;
  const std::filesystem::path folder = user_folder("XDG_CONFIG_HOME", ".config");
  return folder.empty() ? folder : folder / "profile.json";
}

std::vector<std::filesystem::path> installed_profile_paths() {
  std::vector<std::filesystem::path> files;
  std::error_code no_folder;
  for (const auto& file : std::filesystem::directory_iterator(installed_folder(), no_folder)) {
    if (file.path().extension() == ".json" && file.path().stem().extension() != ".schema") files.push_back(file.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace tftune
