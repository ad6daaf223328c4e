// llama.cpp's own settings, as a profile holds them and as its programs take them.
#pragma once

#include <set>

#include "tftune/user_kernel.hpp"
#include "tune/llama/program.hpp"
#include "tune/measure/command.hpp"
#include "tune/workload/checkpoint.hpp"

namespace tftune::llama {

/// Profiles hold the settings as the knobs of this kernel.
constexpr const char* kernel_name = "llama.cpp";

bool is_for_settings(const Problem& problem);

// llama.cpp's defaults.
constexpr int64_t usual_ubatch = 512, usual_offload_batch = 32;

/// What llama-server runs with, given the number of threads that it chooses. With 0, that choice is left to it.
Config default_settings(int64_t threads, bool has_gpu);

/// For each knob that the options take the place of, the flag and its value in one spelling.
std::map<std::string, CommandLine> fixed_settings(const Options& options);

/// The flags of some of those, each once.
CommandLine flags_of(const std::map<std::string, CommandLine>& fixed);

/// A model is known by the names, types and shapes of its tensors, which stay when it is renamed, split or fine-tuned.
Shape shape_of(const Checkpoint& model);

struct Additions {
  CommandLine flags;
  Environment environment;
};

/// What gives the program the knobs that the config has.
Additions additions_for(const Config& config, const Program& program, const Options& options);

}  // namespace tftune::llama
