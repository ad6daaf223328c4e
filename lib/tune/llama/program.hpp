// One of llama.cpp's programs, and what it says of itself.
#pragma once

#include <optional>

#include "tune/llama/options.hpp"

namespace tftune::llama {

/// The words that start one of the programs that take llama.cpp's settings; none for any other command.
CommandLine program_of(const CommandLine& command);

struct Gpu {
  std::string name;  ///< ggml's, such as CUDA0.
  std::string description;
  int64_t free_mib;
};

/// Each question takes a run of the program, the first time that it is asked.
class Program {
 public:
  Program(CommandLine words, bool is_bench) : words_(std::move(words)), is_bench_(is_bench) {}

  const CommandLine& words() const { return words_; }
  bool is_bench() const { return is_bench_; }

  /// Those that it would use with these options.
  std::vector<Gpu> gpus(const Options& options) const;

  bool has_flag(const std::string& flag) const;

 private:
  const std::string& answer(const std::string& flag) const;

  CommandLine words_;
  bool is_bench_;
  mutable std::map<std::string, std::string> answers_;
};

}  // namespace tftune::llama
