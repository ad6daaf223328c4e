#include "gate/sides/toolchain.hpp"

#include <fstream>

#include "base/json.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

constexpr std::array compiler_names{"cc",
                                    "c++",
                                    "gcc",
                                    "g++",
                                    "clang",
                                    "clang++",
                                    "x86_64-linux-gnu-gcc",
                                    "x86_64-linux-gnu-g++",
                                    "aarch64-linux-gnu-gcc",
                                    "aarch64-linux-gnu-g++"};

/// Only Cargo knows what all its configuration files say. Empty without a Cargo project.
Json cargo_metadata(const Project& project, const SideFolder& side, ToolRunner& tools, const Environment& environment) {
  fs::path folder = side.tree / project.working;
  for (const auto& [place, from] : project.snapshot.files) {
    if (place.filename() == "Cargo.toml" && !fs::exists(folder / "Cargo.toml"))
      folder = (side.tree / place).parent_path();
  }
  if (!fs::exists(folder / "Cargo.toml")) return {};
  const CommandResult result = tools.run({"cargo", "metadata", "--no-deps", "--format-version=1"}, folder, environment);
  return result.failure.empty() ? parse_json(result.output) : Json();
}

}  // namespace

std::string toolchain_stamp() {
  const CpuInfo cpu = detect_cpu();
  std::string stamp = fmt::format("{} {} {}", cpu.model, cpu.isa, file_stamp("/var/lib/dpkg/status"));
  for (const char* tool : compiler_names) stamp += file_stamp(find_program(tool, {}));
  for (const char* name : {"CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "C_INCLUDE_PATH",
                           "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CMAKE_GENERATOR"}) {
    const std::string value = variable_in({}, name);
    stamp += fmt::format("{}={};{}", name, value, file_stamp(find_program(value, {})));
  }
  return stamp;
}

void find_tools_in_tree(Project& project) {
  for (const char* name :
       {"CC", "CXX", "CARGO_HOME", "CONDA_PREFIX", "GOCACHE", "GOMODCACHE", "GOPATH", "GOROOT", "JAVA_HOME",
        "PIP_CACHE_DIR", "PYENV_ROOT", "RUSTUP_HOME", "TMPDIR", "UV_CACHE_DIR", "XDG_CACHE_HOME"}) {
    std::error_code unreadable;
    const fs::path value = variable_in({}, name);
    const fs::path path = value.is_absolute() ? fs::weakly_canonical(value, unreadable) : "";
    if (!lies_in(path, project.top) || path == project.top) continue;
    const fs::path place = path.lexically_relative(project.top);
    project.snapshot.drop_untracked(place);
    if (!project.snapshot.holds(place)) project.tools.push_back(path);
  }
}

Environment own_places(const Project& project, const SideFolder& side, ToolRunner& tools, Redirection& redirection) {
  Environment places{{"CARGO_INSTALL_ROOT", side.prefix},
                     {"CCACHE_DIR", side.ccache},
                     {"CMAKE_INSTALL_PREFIX", side.prefix},
                     {"GOBIN", side.prefix / "bin"}};
  // One that is in the tree already stays where the commands expect it.
  const Environment redirected = redirection.environment();
  std::erase_if(places, [&](const auto& place) { return lies_in(variable_in(redirected, place.first), side.tree); });
  const Json cargo = cargo_metadata(project, side, tools, redirected);
  for (const auto& [key, name] :
       {std::pair("build_directory", "CARGO_BUILD_BUILD_DIR"), std::pair("target_directory", "CARGO_TARGET_DIR")}) {
    if (!cargo.contains(key) || lies_in(fs::path(text_at(cargo, key)).lexically_normal(), side.top)) continue;
    redirection.add(text_at(cargo, key), side.top / "target");
    places[name] = side.top / "target";
  }
  if (std::ranges::count(project.words, "install") + std::ranges::count(project.words, "--install") == 0) return places;
  // Autoconf, and CMake before 3.29, take their prefix only from a file. Any toolchain file of the user's goes first.
  if (variable_in({}, "CMAKE_TOOLCHAIN_FILE").empty()) {
    std::ofstream(places["CMAKE_TOOLCHAIN_FILE"] = side.top / "prefix.cmake")
        << R"(set(CMAKE_INSTALL_PREFIX "$ENV{CMAKE_INSTALL_PREFIX}" CACHE PATH ""))" << '\n';
  }
  if (variable_in({}, "CONFIG_SITE").empty()) {
    std::ofstream(places["CONFIG_SITE"] = side.top / "config.site")
        << R"(test "$prefix" != NONE || prefix=$CMAKE_INSTALL_PREFIX)" << '\n';
  }
  return places;
}

Environment with_ccache(Environment environment, const SideFolder& side) {
  const fs::path ccache = find_program("ccache", fs::current_path());
  if (ccache.empty()) return environment;
  const fs::path folder = side.top / "compilers";
  fs::create_directory(folder);
  for (const char* name : compiler_names) {
    if (!find_program(name, {}, environment).empty()) fs::create_symlink(ccache, folder / name);
  }
  search_first(environment, "PATH", folder);
  // Its direct mode misses a new header that hides an old one.
  environment.insert({{"CCACHE_NODIRECT", "1"}, {"CCACHE_MAXSIZE", "500M"}});
  return environment;
}

}  // namespace tftune
