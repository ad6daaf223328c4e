// Judges the files that one side's trial runs loaded: its code must be its own.
#pragma once

#include <chrono>

#include "gate/sides/checkout.hpp"
#include "gate/sides/project.hpp"
#include "tune/measure/command.hpp"

namespace tftune {

/// If a command's failure names a file that the user's tree has but no checkout, what to do about it; else nothing.
std::string advice_on_ignored(std::string_view failure, const Project& project, const SideFolder& side);

class Provenance {
 public:
  using Time = std::chrono::system_clock::time_point;

  /// Make it as the side's build ends. `last_build` is when that of any side did, and may move.
  Provenance(std::string name, const Project& project, SideFolder side, Time gate_start, const Time& last_build);

  /// As ShellCommand::check_trial.
  void check(const CommandResult& result, bool whole);

  /// What to do if one of these paths is ignored data in the user's tree; else nothing.
  std::string advice_on_absent(const std::set<std::string>& paths) const;

 private:
  void check_extensions(const std::filesystem::path& package) const;
  void check_outside(const std::filesystem::path& file, bool ran) const;

  std::string name_;
  const Project& project_;
  SideFolder side_;
  Time gate_start_, built_ = std::chrono::system_clock::now();
  const Time& last_build_;
  std::multimap<std::filesystem::path, std::filesystem::path> by_name_;  ///< All that the side has, after its build.
  std::set<std::filesystem::path> python_roots_;                         ///< The folders in which its packages may lie.
  std::string manifests_;                ///< The text of the files that name its programs.
  std::set<std::filesystem::path> own_;  ///< What it has loaded of its own.
};

}  // namespace tftune
