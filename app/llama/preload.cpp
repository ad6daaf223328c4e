#include "llama/preload.hpp"

#include <link.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tftune::app {
namespace {

constexpr const char* plugin_name = "libtftune-ggml.so";

std::filesystem::path find_plugin() {
  const std::filesystem::path folder = std::filesystem::canonical("/proc/self/exe").parent_path();
  // A build folder, an installation, and a wheel whose executable auditwheel has moved beside the package.
  std::vector<std::filesystem::path> folders{folder, folder / TFTUNE_INSTALLED_LIBRARIES, folder / "../tftune/lib"};
  std::error_code absent;
  for (const char* libraries : {"../lib", "../lib64"}) {
    for (const auto& python : std::filesystem::directory_iterator(folder / libraries, absent)) {
      for (const char* packages : {"site-packages", "dist-packages"})
        folders.push_back(python.path() / packages / "tftune/lib");
    }
  }
  for (const std::filesystem::path& one : folders) {
    if (std::filesystem::exists(one / plugin_name, absent)) return (one / plugin_name).lexically_normal();
  }
  fail(ErrorKind::unavailable, "{} is missing: it belongs in {} or {}", plugin_name, folder.string(),
       folders[1].lexically_normal().string());
}

/// At the end, since what the user preloads, such as a sanitizer's runtime, may have to come first.
void append_to_list(const char* variable, const std::string& item) {
  const char* const set = std::getenv(variable);
  const std::string list = set != nullptr ? set : "";
  if (std::ranges::count(split(list, ':'), item) == 0)
    setenv(variable, (list.empty() ? item : list + ":" + item).c_str(), 1);
}

std::filesystem::path find_program(const std::string& program) {
  const char* const folders = std::getenv("PATH");
  if (folders == nullptr || program.find('/') != std::string::npos) return program;
  for (const std::filesystem::path folder : split(folders, ':')) {
    if (access((folder / program).c_str(), X_OK) == 0) return folder / program;
  }
  return {};
}

}  // namespace

void preload_plugin() {
  const std::filesystem::path plugin = find_plugin();
  if (plugin.native().find_first_of(":;") != std::string::npos)
    fail(ErrorKind::unavailable, "the loader cannot take a path with ':' or ';' in it, as {} is", plugin.string());
  // A space ends a name in LD_PRELOAD, but not in LD_LIBRARY_PATH.
  const bool has_space = plugin.native().find(' ') != std::string::npos;
  if (has_space) append_to_list("LD_LIBRARY_PATH", plugin.parent_path());
  append_to_list("LD_PRELOAD", has_space ? plugin.filename() : plugin);
}

bool is_static_program(const std::string& program) {
  const std::filesystem::path path = find_program(program);
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return false;
  std::ifstream file(path, std::ios::binary);
  ElfW(Ehdr) header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  ElfW(Phdr) part{};
  for (int index = 0; index < header.e_phnum && part.p_type != PT_INTERP; ++index)
    file.read(reinterpret_cast<char*>(&part), sizeof part);
  return file && part.p_type != PT_INTERP;
}

}  // namespace tftune::app
