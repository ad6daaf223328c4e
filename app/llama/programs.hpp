// Runs llama.cpp's programs, and reads what they print.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace tftune::app {

using CommandLine = std::vector<std::string>;

constexpr int prompt_tokens = 512, generated_tokens = 32;

struct LlamaTimes {
  double prompt_ns = 0;
  double generation_ns = 0;
  int64_t threads = 0;  ///< Of the generation.
  std::string remarks;  ///< The last thing that the plug-in said, if it was there.
};

/// `bench` starts llama-bench on one model. It has a single thread count, so it runs twice if the two differ. Empty
/// counts leave the choice to it.
LlamaTimes time_llama(const CommandLine& bench, const std::string& threads, const std::string& prompt_threads,
                      const std::atomic<bool>* interrupted = nullptr);

/// The first GPU that one of llama.cpp's programs would offload to; empty if it lists none.
std::string gpu_of(CommandLine program);

}  // namespace tftune::app
