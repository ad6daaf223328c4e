// Measures what llama.cpp gains from one side to another. It tunes nothing.
#pragma once

#include <array>
#include <functional>

#include "profile/profile.hpp"
#include "tune/llama/bench.hpp"

namespace tftune::llama {

struct Speed {
  Ratio without_ns, with_ns;  ///< For one token, with 95% intervals.
  Ratio ratio;                ///< With over without.
};

struct Gain {
  Speed prompt{}, generation{};
  int64_t depth = 0;
  size_t rounds = 0;
  Conditions conditions{};
  std::string remarks{};  ///< The plug-in's.
};

using RoundListener = std::function<void(size_t done, size_t rounds)>;

/// Interleaves the sides, first without and then with, for about that long.
Gain compare(const Bench& bench, const std::array<Side, 2>& sides, double seconds, const RoundListener& on_round);

}  // namespace tftune::llama
