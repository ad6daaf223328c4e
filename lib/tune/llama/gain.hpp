// Measures what llama.cpp gains from tftune, and from a profile. It tunes nothing.
#pragma once

#include <array>
#include <functional>

#include "profile/profile.hpp"
#include "tune/llama/bench.hpp"

namespace tftune::llama {

/// llama.cpp alone, with the plug-in's default configs, and as `tftune run` starts it with the profile.
constexpr std::array side_names{"without", "defaults", "with"};

template <class Value>
using BySide = std::array<Value, side_names.size()>;

/// Each has a 95% interval.
struct Speed {
  Test test;
  BySide<Ratio> token_ns;
  Ratio with_over_without, with_over_defaults;
};

struct Gain {
  std::vector<Speed> speeds{};  ///< By depth, and then in the order of the tests.
  BySide<int64_t> peak_bytes{};
  BySide<int64_t> gpu_bytes{};  ///< Of llama.cpp's buffers; 0 if there is no GPU, or if it does not say.
  size_t rounds = 0;
  Conditions conditions{};
  bool has_profile = false;  ///< If not, the last two sides are one.
  std::string model{}, setup{};
  std::string remarks{};   ///< The plug-in's.
  std::string settings{};  ///< As `tftune run` would say.
};

/// Shows what is running.
using StepListener = std::function<void(const std::string& step, const std::string& detail)>;

/// Interleaves the sides for about that long. `plugin` loads the plug-in, and has it read the context's profile.
Gain compare(const Bench& bench, const Environment& plugin, const Context& context, double seconds,
             const StepListener& on_step);

}  // namespace tftune::llama
