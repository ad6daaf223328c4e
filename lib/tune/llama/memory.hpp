// The memory that llama.cpp's settings take, and whether there is room for it.
#pragma once

#include "tftune/problem.hpp"
#include "tune/llama/program.hpp"

namespace tftune::llama {

/// llama.cpp's buffers, in MiB.
struct Buffers {
  /// From what it prints with -v. If it loaded the model several times, as --fit does, the last time counts.
  Buffers(std::string_view log, const std::vector<Gpu>& gpus);

  double on_gpus() const;

  /// The weights that stay in host memory, and the buffers beside them.
  double to_pin() const { return cpu_weights + host_others; }

  std::map<std::string, double> by_gpu;
  double cpu_weights = 0, host_others = 0;
};

/// What must stay free on each GPU, for its driver and for what llama.cpp allocates later. --fit leaves as much.
constexpr int64_t spare_gpu_mib = 1024;

/// Whether that much could be pinned now, and leave a fifth of the free memory.
bool can_pin(double mib);

/// The knobs with which an entry records what its settings take at a context of that many tokens.
Config needs_of(const Buffers& buffers, int64_t context, bool pins);

/// Why each setting of the config that takes memory would not fit now, at that context. Unless the weights
/// `are_placed`, llama.cpp moves what a GPU has no room for to the host.
std::map<std::string, std::string> shortages(const Config& config, const std::vector<Gpu>& gpus, int64_t context,
                                             bool are_placed);

/// What the config's settings take, each after a semicolon; empty if they take no more than the defaults.
std::string costs_in_words(const Config& config, const std::vector<Gpu>& gpus);

}  // namespace tftune::llama
