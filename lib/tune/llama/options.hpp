// What a command asks of one of llama.cpp's programs.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace tftune::llama {

using CommandLine = std::vector<std::string>;

/// The words that start one of the programs that take llama.cpp's settings; none for any other command.
CommandLine program_of(const CommandLine& command);

/// The first GPU that such a program would offload to; empty if it lists none.
std::string gpu_of(CommandLine program);

/// The options in llama.cpp's files, its variables and the command. A name has one spelling, "flash-attn", for
/// "--flash_attn" and "LLAMA_ARG_FLASH_ATTN" alike.
class Options {
 public:
  explicit Options(const CommandLine& command);

  /// The first of these options that is set, as the user spelt it; empty if none is.
  std::string first_of(const std::vector<std::string>& names) const;

  /// Whether one of these options is set to 0.
  bool is_zero(const std::vector<std::string>& names) const;

  /// An option that is not known to work with micro-batches of any size; empty if there is none. An image, a text to
  /// embed and the input of some draft models must each fit in one, and every version of llama.cpp has new options.
  std::string needs_whole_batches() const;

  /// The one model file that the program would load. Throws if llama.cpp finds its model itself, or loads several.
  std::filesystem::path model() const;

 private:
  void set(std::string_view spelling, std::string_view value);

  struct Option {
    std::string spelling, value;
  };
  std::map<std::string, Option> options_;
  int models_in_command_ = 0;
};

}  // namespace tftune::llama
