// What a command asks of one of llama.cpp's programs.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace tftune::llama {

using CommandLine = std::vector<std::string>;
using Names = std::vector<std::string>;

/// From this many rows, ggml sends a product to the GPU. It counts as an option, under its own name.
constexpr const char* offload_variable = "GGML_OP_OFFLOAD_MIN_BATCH";

/// The options in a command, and in the files and variables that its program reads. A name has one spelling,
/// "flash-attn", for "--flash_attn" and "LLAMA_ARG_FLASH_ATTN" alike.
class Options {
 public:
  /// llama-bench has no files or variables of its own.
  Options(const CommandLine& flags, bool of_llama_bench);

  struct Option {
    std::string name, spelling;
    std::string value;  ///< Empty for a switch that has none.
    size_t order;

    bool is_off() const;
  };

  /// The one of these options that takes effect; null if none is set.
  const Option* find(const Names& names) const;

  std::string value_of(const Names& names, const std::string& otherwise = "") const;

  /// Of a switch. One of the `opposites`, such as "no-mmap", says the reverse.
  bool is_on(const Names& names, const Names& opposites, bool otherwise) const;

  /// The largest of the option's numbers, of which llama-bench takes several.
  int64_t number_of(const Names& names, int64_t otherwise) const;

  /// An option that is not known to work with micro-batches of any size; empty if there is none. An image, a text to
  /// embed and the input of some draft models must each fit in one, and every version of llama.cpp has new options.
  std::string needs_whole_batches() const;

  /// A llama-server that names none is a router.
  bool names_model() const;

  /// The one model file that the program would load. Throws if it has yet to be downloaded, or if there are several.
  std::filesystem::path model() const;

 private:
  void set(std::string_view spelling, std::string_view value);

  std::map<std::string, Option> options_;
  size_t settings_ = 0;
  int models_in_command_ = 0;
};

}  // namespace tftune::llama
