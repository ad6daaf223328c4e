// The steps of `tune --with`: tune the model's kernels, then llama.cpp's settings with those in place, and measure what
// both gain.
#pragma once

#include "tune/llama/gain.hpp"
#include "tune/run/tuner.hpp"
#include "tune/workload/selection.hpp"

namespace tftune::llama {

/// The kernels get this share of the budget, and so does the final comparison.
constexpr double kernels_share = 0.25;

struct Tuned {
  TuneResult result;           ///< The outcomes of the kernels, and then that of the settings.
  std::optional<Gain> gain{};  ///< Nothing after an interrupt, or if the settings failed.
};

/// `plugin` loads the plug-in. The workload becomes what was tuned.
Tuned tune(const Bench& bench, const Environment& plugin, const Devices& devices, const Selection& selection,
           Workload& workload, TuneOptions options, const StepListener& on_step);

}  // namespace tftune::llama
