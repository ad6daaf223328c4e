// What sets one way of running a model apart from another: the GPUs, and the flags that change where and how it runs.
#pragma once

#include "tune/llama/program.hpp"
#include "tune/workload/checkpoint.hpp"

namespace tftune::llama {

struct Setup {
  Setup(const Program& program, const Options& options, const Checkpoint& model);

  /// Of the profile's entry, with the flags of settings that the user has `fixed`. A run on the CPU with llama-server's
  /// defaults has none.
  std::map<std::string, std::string> attributes(const CommandLine& fixed) const;

  std::vector<Gpu> gpus;
  /// In one spelling, llama-server's, and without those that only repeat a default.
  CommandLine flags;
};

/// Such attributes, as in "on CUDA0 (NAME) with --cpu-moe".
std::string setup_in_words(const std::map<std::string, std::string>& attributes);

/// Whether the options say which weights go where. If not, llama-server fits the model to the GPUs' memory.
bool places_weights(const Options& options);

/// Whether large products of the CPU's weights may go to a GPU.
bool offloads_products(const Options& options);

/// The tokens that the model was trained for; 0 if it does not say.
int64_t trained_context(const Checkpoint& model);

}  // namespace tftune::llama
