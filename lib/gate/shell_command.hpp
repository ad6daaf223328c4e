// A user's shell command, and as much of the shell's syntax as the gate must read.
#pragma once

#include <functional>

#include "tune/measure/command.hpp"

namespace tftune {

constexpr std::string_view around_paths = " \t\n=:,;\"'`()<>|&@[]";
constexpr std::string_view name_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

struct ShellCommand {
  std::string text;
  std::filesystem::path folder{};  ///< Empty for the caller's.
  Environment environment{};
  std::filesystem::path tree{};  ///< With --base: the top of the checkout whose code is to be timed.
  /// With --base: sees each trial run, and throws Error if it loaded the wrong code. `whole` is false for another
  /// command in this one's place.
  /// It returns what to do about ignored data that the run looked for, if there is any.
  std::function<std::string(const CommandResult& result, bool whole)> check_trial{};
};

/// A shell command without its quotes.
struct Unquoted {
  /// Where a letter was written, and in which quotes.
  struct Origin {
    size_t begin, end;
    char quote;
  };

  /// `~` and variables are expanded if they hold a path that `expands` accepts.
  Unquoted(std::string_view command, const std::function<bool(const std::string&)>& expands);

  std::string text;
  std::vector<Origin> origins;
};

/// The words of a shell command without their quotes, cut also at `=` and at the shell's operators. `~` and variables
/// that hold a path are expanded. A quoted word is given whole, and in pieces, since it may be a command itself.
std::vector<std::string> shell_words(std::string_view command);

/// The words of a shell command's last simple command, without their quotes, and the folder that a `cd` before it leads
/// to. There are none if arguments that are added to the command would not reach it, or its output goes elsewhere.
struct LastCommand {
  explicit LastCommand(const ShellCommand& command);

  std::vector<std::string> words;
  std::filesystem::path folder;
  Environment environment;

  struct Word {
    std::string text;
    size_t start;  ///< In the command's trimmed text.
    bool first;    ///< Of its simple command.
    std::filesystem::path folder;
  };
  std::vector<Word> all_words;  ///< Of every simple command, wherever its output goes.
};

}  // namespace tftune
