// The Python environments that the commands use. Each side gets a thin one of its own over each: see python_layer.py.
#pragma once

#include "gate/sides/checkout.hpp"
#include "gate/sides/project.hpp"
#include "gate/sides/redirection.hpp"
#include "gate/tool_runner.hpp"

namespace tftune {

class Pythons {
 public:
  /// Finds none for a project that uses none. Adds their folders to the project's tools.
  Pythons(Project& project, ToolRunner& tools);

  /// Makes a side's environments, and redirects the user's to them. Returns the one that PATH is to lead to, if any.
  std::filesystem::path lay(const SideFolder& side, Redirection& redirection);

  /// Installs from the side's tree what the user has installed from their own, unless the side has it by now. Returns
  /// the result of a step that failed.
  std::optional<CommandResult> install(const SideFolder& side, const Environment& environment);

 private:
  struct Python {
    std::filesystem::path interpreter, prefix;
    bool is_virtual;
    bool on_path = false;                        ///< The word `python` leads to it.
    std::filesystem::path place{};               ///< If the tree has it.
    std::set<std::filesystem::path> programs{};  ///< Those that the commands name.
  };

  /// Null if it is no Python from 3.7 on.
  Python* add(const std::filesystem::path& interpreter);

  std::filesystem::path layer_of(const Python& python, const SideFolder& side) const;

  Project& project_;
  ToolRunner& tools_;
  std::map<std::filesystem::path, Python> by_prefix_;
  std::map<std::filesystem::path, Python*> by_interpreter_;
};

}  // namespace tftune
