#include "tune/llama/preload.hpp"

#include <link.h>

#include <cstring>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tftune::llama {
namespace {

constexpr const char* plugin_name = "libtftune-ggml.so";

/// At the end, since what the user preloads, such as a sanitizer's runtime, may have to come first.
void search_last(Environment& environment, const std::string& name, const std::string& item) {
  const std::string list = variable_in(environment, name);
  if (std::ranges::count(split(list, ':'), item) == 0) environment[name] = list.empty() ? item : list + ":" + item;
}

}  // namespace

std::filesystem::path find_plugin(const std::filesystem::path& libraries) {
  const std::filesystem::path folder = std::filesystem::canonical("/proc/self/exe").parent_path();
  // A build folder, an installation, and a wheel whose executable auditwheel has moved beside the package.
  std::vector<std::filesystem::path> folders{folder, folder / libraries, folder / "../tftune/lib"};
  std::error_code absent;
  for (const char* pythons : {"../lib", "../lib64"}) {
    for (const auto& python : std::filesystem::directory_iterator(folder / pythons, absent)) {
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

Environment plugin_environment(const std::filesystem::path& plugin) {
  if (plugin.native().find_first_of(":;") != std::string::npos)
    fail(ErrorKind::unavailable, "the loader cannot take a path with ':' or ';' in it, as {} is", plugin.string());
  // A space ends a name in LD_PRELOAD, but not in LD_LIBRARY_PATH.
  const bool has_space = plugin.native().find(' ') != std::string::npos;
  Environment environment;
  if (has_space) search_last(environment, "LD_LIBRARY_PATH", plugin.parent_path());
  search_last(environment, "LD_PRELOAD", has_space ? plugin.filename() : plugin);
  return environment;
}

std::string why_not_preloaded(const std::string& program) {
  std::ifstream file(find_program(program, {}), std::ios::binary);
  ElfW(Ehdr) header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return "";
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  ElfW(Phdr) part{};
  for (int index = 0; index < header.e_phnum && part.p_type != PT_INTERP; ++index)
    file.read(reinterpret_cast<char*>(&part), sizeof part);
  if (!file || part.p_type == PT_INTERP) return "";
  return program + " is linked statically, so the plug-in cannot be loaded into it";
}

}  // namespace tftune::llama
