#include "gate/sides/provenance.hpp"

#include <sys/stat.h>

#include <fstream>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "gate/sides/redirection.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// Python opens only the bytecode of a module that has some.
fs::path without_bytecode(const fs::path& file) {
  const std::string name = file.filename();
  if (file.parent_path().filename() != "__pycache__") return file;
  return file.parent_path().parent_path() / (name.substr(0, name.find('.')) + ".py");
}

/// Both sides may read the same data.
bool is_code(const fs::path& file) {
  static const std::set<fs::path> extensions{".R",  ".bash", ".c",   ".cc",  ".cjs", ".class", ".cpp", ".cu",  ".dll",
                                             ".go", ".h",    ".hpp", ".jar", ".jl",  ".js",    ".lua", ".mjs", ".php",
                                             ".pl", ".pm",   ".py",  ".pyc", ".rb",  ".rs",    ".sh",  ".ts",  ".wasm"};
  std::string start(2, '\0');
  std::ifstream(file).read(start.data(), std::ssize(start));
  return extensions.contains(file.extension()) || start == "#!" || is_compiled(file);
}

/// The path from the folder of installed Python packages; empty for a file elsewhere.
fs::path installed_module(const fs::path& file) {
  for (fs::path folder = file; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "site-packages" || folder.filename() == "dist-packages")
      return file.lexically_relative(folder);
  }
  return {};
}

/// Nothing unless the side lacks this path of its own because git ignores it.
std::string advice_on_lacking(const fs::path& own, const Project& project, const SideFolder& side) {
  const fs::path place = own.lexically_relative(side.tree);
  std::error_code missing;
  if (!lies_in(own, side.tree) || fs::exists(own, missing) || !fs::exists(project.top / place, missing) ||
      project.snapshot.holds(place))
    return "";
  return fmt::format(
      "{0} is in your tree, but git does not track it, so the checkouts lack it. If it is built from your code, give "
      "--build a command that makes it. If it is data or a tool, add --share {1}",
      place.string(), shell_word((project.top / place).lexically_relative(fs::current_path()).native()));
}

Provenance::Time time_point_of(const timespec& time) {
  return Provenance::Time(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

}  // namespace

std::string advice_on_ignored(std::string_view failure, const Project& project, const SideFolder& side) {
  for (const std::string& word : shell_words(failure)) {
    // A plain word of a sentence may be the name of a folder by chance.
    if (word.find_first_of("./") == std::string::npos && std::ranges::count(project.words, word) == 0) continue;
    std::string advice = advice_on_lacking((side.tree / project.working / word).lexically_normal(), project, side);
    if (!advice.empty()) return advice;
  }
  return "";
}

Provenance::Provenance(std::string name, const Project& project, SideFolder side, Time gate_start,
                       const Time& last_build)
    : name_(std::move(name)),
      project_(project),
      side_(std::move(side)),
      gate_start_(gate_start),
      last_build_(last_build) {
  for (const auto& entry : fs::recursive_directory_iterator(side_.top, fs::directory_options::skip_permission_denied)) {
    if (!entry.is_symlink()) by_name_.emplace(entry.path().filename(), entry.path());
  }
  std::set<fs::path> folders{side_.tree, side_.tree / project.working};
  for (const auto& [place, from] : project.snapshot.files) {
    const fs::path own = side_.tree / place;
    const fs::path file = place.filename();
    if ((file == "Cargo.toml" || file == "CMakeLists.txt") && fs::is_regular_file(own))
      manifests_ += read_file(own, gibi);
    // A submodule is often a copy of a package that is installed as well.
    if ((file == "pyproject.toml" || file == "setup.py") && !fs::exists(own.parent_path() / ".git"))
      folders.insert(own.parent_path());
  }
  for (const fs::path& folder : folders)
    python_roots_.insert({folder, folder / "src", folder / "lib", folder / "python"});
}

void Provenance::check(const CommandResult& result, bool whole) {
  std::map<fs::path, bool> others;
  for (const auto& [loaded, ran] : result.files) {
    const fs::path file = without_bytecode(loaded);
    if (!lies_in(file, side_.top)) {
      if (ran || is_code(file)) others[file] = ran;
    } else if (file.filename() != "pyvenv.cfg" && file.filename() != "zzz-tftune.pth") {
      if (own_.insert(file).second && file.filename() == "__init__.py") check_extensions(file.parent_path());
    }
  }
  for (const auto& [file, ran] : others) {
    if (lies_in(file, side_.top.parent_path()))
      reject("{} loaded {}, which is another side's; its build must keep nothing outside its own folder", name_,
             file.string());
    if (lies_in(file, project_.top) && !project_.lends(file) && std::ranges::count(file, fs::path(".git")) == 0) {
      reject(
          "{} loaded {} from your tree, and not from its own checkout. Have the scripts that lead there use a relative "
          "path, or `python` from PATH. If it is a tool, and not code to be timed, add --share for its folder",
          name_, file.string());
    }
    check_outside(file, ran);
  }
  if (const std::string advice = advice_on_ignored(result.failure, project_, side_); !advice.empty())
    reject("{} failed: {}\n{}", name_, result.failure, advice);
  // A container's processes are its server's children, and go unseen.
  const bool contained = std::ranges::any_of(
      others, [](const auto& file) { return file.first.filename() == "docker" || file.first.filename() == "podman"; });
  if (whole && result.failure.empty() && !result.files.empty() && own_.empty() && !contained) {
    std::vector<std::string> programs;
    for (const auto& [file, ran] : others) {
      if (ran) programs.push_back(file);
    }
    reject(
        "{} read no file of its checkout, so both sides would time the same code. It ran {}. Have --cmd run what the "
        "checkout holds, or what --build makes there",
        name_, fmt::join(programs, ", "));
  }
}

/// Tools look for their own caches and settings, which are mostly hidden files.
std::string Provenance::advice_on_absent(const std::set<std::string>& paths) const {
  const auto is_for_tools = [](const fs::path& name) {
    return name.native().starts_with('.') || name == "__pycache__" || name == "go.work" ||
           name.extension() == ".egg-info";
  };
  for (const std::string& text : paths) {
    const fs::path path = text;
    if (std::ranges::any_of(path.lexically_relative(side_.tree), is_for_tools)) continue;
    if (std::string advice = advice_on_lacking(path, project_, side_); !advice.empty()) return advice;
  }
  return "";
}

/// A package whose extension is not built may go on without it, and a change to the extension would then pass.
void Provenance::check_extensions(const fs::path& package) const {
  const auto is_extension = [](const fs::path& file) { return file.extension() == ".so"; };
  if (!lies_in(package, side_.tree) || !installed_module(package).empty()) return;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(project_.top / package.lexically_relative(side_.tree), missing)) {
    const fs::path& file = entry.path();
    if (!is_extension(file) || project_.lends(file) ||
        std::ranges::any_of(by_name_, [&](const auto& own) { return is_extension(own.first); }))
      continue;
    reject(
        "{} lacks the extension {}, which is built in your tree. Install the tree with `pip install -e .`, or give "
        "--build the command that builds it",
        name_, file.lexically_relative(project_.top).string());
  }
}

/// A copy of the project's code outside the checkouts would serve both sides.
void Provenance::check_outside(const fs::path& file, bool ran) const {
  const fs::path module = installed_module(file);
  for (const fs::path& root : python_roots_) {
    if (module.empty() || !fs::is_regular_file(root / module) || own_.contains(root / module)) continue;
    reject(
        "{} imported {}, an installed copy that would serve both sides, and not its own {}. Install your tree in its "
        "place with `pip install -e .`, or add --build 'pip install --no-deps .'",
        name_, file.string(), (root / module).lexically_relative(side_.tree).string());
  }

  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return;
  const Time changed = time_point_of(status.st_ctim);
  // A new hard link, as uv makes, changes only the first of these times. An installer may round the second down.
  if (changed > built_ && changed <= last_build_ && time_point_of(status.st_mtim) + std::chrono::seconds(2) > built_) {
    reject("{} loaded {}, which the other side's build wrote; have --build write inside the working directory", name_,
           file.string());
  }

  if (changed > gate_start_ || !module.empty() || project_.lends(file) || !is_compiled(file)) return;
  // Other programs use the system's copy of a project such as zlib.
  const std::string name = file.filename();
  const bool of_system =
      !lies_in(file, "/usr/local") && (lies_in(file, "/usr") || lies_in(file, "/lib") || lies_in(file, "/bin"));
  if (of_system && !(ran && std::ranges::count(shell_words(project_.command), name) > 0)) return;
  bool has_own = ran && !of_system &&
                 (manifests_.find("\nname = \"" + name + "\"") != std::string::npos ||
                  manifests_.find("add_executable(" + name + " ") != std::string::npos);
  for (auto [own, end] = by_name_.equal_range(name); own != end; ++own) {
    if (own_.contains(own->second) && is_compiled(own->second)) return;
    has_own |= is_compiled(own->second);
  }
  if (has_own) {
    reject(
        "{} loaded {}, an installed copy that would serve both sides. Have --build make {}, and --cmd use that one by "
        "its relative path",
        name_, file.string(), name);
  }
}

}  // namespace tftune
