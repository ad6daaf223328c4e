// Runs llama-bench on one model, and reads the times that it prints.
#pragma once

#include <cmath>

#include "tftune/problem.hpp"
#include "tune/llama/options.hpp"
#include "tune/measure/command.hpp"

namespace tftune::llama {

constexpr int prompt_tokens = 512, generated_tokens = 32;

/// One way to run llama.cpp. The variables say whether the plug-in is there, and with which profile.
struct Side {
  Config settings;
  Environment environment{};
};

struct Times {
  double prompt_ns = 0;
  double generation_ns = 0;
  int64_t threads = 0;  ///< Of the generation.
  std::string remarks;  ///< What the plug-in said, if it was there.
};

/// What is in llama.cpp's cache before each test.
struct Cache {
  int64_t depth = 0;
  std::string key_type = "f16", value_type = "f16";

  /// llama-bench's, for what differs from its defaults.
  CommandLine flags() const;
};

class Bench {
 public:
  /// Runs the program once, and throws unless it runs the model on the CPU. Every run throws Stopped on an interrupt.
  Bench(std::string program, std::filesystem::path model, Cache cache, const std::atomic<bool>* interrupted);

  const std::string& program() const { return program_; }
  const std::filesystem::path& model() const { return model_; }
  const Cache& cache() const { return cache_; }

  /// The settings of llama.cpp as it comes.
  const Config& defaults() const { return defaults_; }

  /// Throws Error if the program fails or hangs, and Stopped at the deadline, which is on the steady clock.
  Times time(const Side& side, double deadline = INFINITY) const;

 private:
  void run(Side side, int prompt, int generated, double deadline, Times& times) const;

  std::string program_;
  std::filesystem::path model_;
  Cache cache_;
  const std::atomic<bool>* interrupted_;
  Config defaults_;
  CommandLine repetitions_{"-r", "1", "--no-warmup"};
  double timeout_seconds_ = 3600;  ///< A large model on a slow disk takes long to load at first.
};

}  // namespace tftune::llama
