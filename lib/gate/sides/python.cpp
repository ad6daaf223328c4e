#include "gate/sides/python.hpp"

#include <fstream>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

constexpr const char* python_layer =
#include "python_layer.inc"
    ;

constexpr const char* python_question = R"(import os, sys
assert sys.version_info >= (3, 7)
print("", sys.executable, *map(os.path.realpath, (sys.prefix, sys.base_prefix)), sep="\n", end=""))";

bool is_python_name(const fs::path& program) {
  const std::string name = program.filename();
  const std::string_view stem = std::string_view(name).substr(0, name.find_first_of("0123456789"));
  return (stem == "python" || stem == "pypy") && name.find('-') == std::string::npos;
}

bool is_python_folder(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / "pyvenv.cfg", unreadable) || fs::exists(folder / "conda-meta", unreadable);
}

/// The Python that a program is, belongs to or is run by; else nothing.
fs::path interpreter_of(const fs::path& program) {
  if (is_python_name(program)) return program;
  const fs::path folder = program.parent_path();
  if (folder.filename() == "shims" || (folder.filename() == "bin" && is_python_folder(folder.parent_path())))
    return folder / "python3";
  std::string start(256, '\0');
  std::ifstream(program).read(start.data(), std::ssize(start));
  if (!start.starts_with("#!")) return {};
  const fs::path named = split(trim(std::string_view(start).substr(2, start.find('\n') - 2)), ' ').front();
  return is_python_name(named) ? named : "";
}

}  // namespace

Pythons::Pythons(Project& project, ToolRunner& tools) : project_(project), tools_(tools) {
  const auto is_python_source = [](const auto& file) {
    return file.first.extension() == ".py" || file.first.filename() == "pyproject.toml";
  };
  if (std::ranges::none_of(project.snapshot.files, is_python_source) &&
      std::ranges::none_of(project.words, is_python_name))
    return;
  const bool says_python = std::ranges::count(project.words, "python") > 0;
  if (Python* const python = add(find_program(says_python ? "python" : "python3", {}))) python->on_path = true;

  std::set<std::string> words(project.words.begin(), project.words.end());
  // uv, Poetry and Makefiles use these without naming them in the command.
  for (const fs::path& folder : {project.top, project.top / project.working})
    words.insert({folder / ".venv/bin/python", folder / "venv/bin/python"});
  for (const std::string& word : words) {
    const fs::path program = find_program(word, project.top / project.working).lexically_normal();
    if (program.empty() || project.snapshot.holds(program.lexically_relative(project.top))) continue;
    Python* const python = add(interpreter_of(program));
    if (python == nullptr) continue;
    python->programs.insert(program);
    const fs::path home = program.parent_path().parent_path();
    if (const fs::path place = home.lexically_relative(project.top);
        lies_in(home, project.top) && is_python_folder(home) && !project.snapshot.holds(place) && home != project.top)
      python->place = place;
  }
}

Pythons::Python* Pythons::add(const fs::path& interpreter) {
  const auto [known, added] = by_interpreter_.try_emplace(interpreter);
  if (!added || interpreter.empty()) return known->second;
  const CommandResult result = tools_.run({interpreter, "-B", "-c", python_question});
  const std::vector<std::string> lines = split(result.output, '\n');
  if (!result.failure.empty() || lines.size() < 4) return nullptr;
  const auto answer = std::span(lines).last<3>();
  for (const std::string& prefix : answer.last<2>()) {
    if (lies_in(prefix, project_.top) && prefix != project_.top) project_.tools.emplace_back(prefix);
  }
  return known->second =
             &by_prefix_.try_emplace(answer[1], Python{answer[0], answer[1], answer[1] != answer[2]}).first->second;
}

/// It takes the place of one in the tree, so that `.venv/bin/pytest` leads to it, unless --share has that place.
fs::path Pythons::layer_of(const Python& python, const SideFolder& side) const {
  const bool shared =
      std::ranges::any_of(project_.shared, [&](const fs::path& place) { return lies_in(python.place, place); });
  return python.place.empty() || shared ? side.top / ("python-" + hashed_name(python.prefix.native()).substr(0, 6))
                                        : side.tree / python.place;
}

fs::path Pythons::lay(const SideFolder& side, Redirection& redirection) {
  fs::path on_path;
  for (const auto& [prefix, python] : by_prefix_) {
    const fs::path layer = layer_of(python, side);
    Json request{{"layer", layer},
                 {"top", project_.top},
                 {"tree", side.tree},
                 {"on_path", python.on_path},
                 {"programs", python.programs},
                 {"commands", side.top / "commands"},
                 {"lent", project_.tools}};
    for (const fs::path& place : project_.shared) request["lent"].push_back(project_.top / place);
    std::ofstream(side.top / "python_layer.py") << python_layer;
    const CommandResult result = tools_.run({python.interpreter, "-B", side.top / "python_layer.py", "lay"}, {},
                                            {{"PYTHONPATH", ""}}, dump(request));
    if (!result.failure.empty())
      reject("cannot make a virtual environment over {}: {}", prefix.string(), result.failure);
    // Any other prefix, such as /usr or conda's, holds much that is not Python's.
    if (python.is_virtual && prefix != project_.top) redirection.add(prefix, layer, true);
    for (const fs::path& program : python.programs) redirection.add(program, layer / "bin" / program.filename(), true);
    if (python.on_path) on_path = layer;
  }
  return on_path;
}

std::optional<CommandResult> Pythons::install(const SideFolder& side, const Environment& environment) {
  for (const auto& [prefix, python] : by_prefix_) {
    const fs::path layer = layer_of(python, side);
    if (!fs::exists(layer / "tftune-projects.json")) continue;
    CommandResult result =
        tools_.run({layer / "bin/python", "-B", side.top / "python_layer.py", "install"}, side.top, environment);
    if (!result.failure.empty()) return result;
  }
  return std::nullopt;
}

}  // namespace tftune
