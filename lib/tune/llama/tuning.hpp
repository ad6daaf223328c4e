// The steps of `tune --with`: tune the model's kernels, then llama.cpp's settings with those in place, and measure what
// both gain.
#pragma once

#include "tune/llama/gain.hpp"
#include "tune/run/tuner.hpp"
#include "tune/workload/selection.hpp"

namespace tftune::llama {

/// The kernels get this share of the budget, and so does the final comparison.
constexpr double kernels_share = 0.25;

/// The kernels that the plug-in runs for the selection's model. Throws for selectors that llama.cpp cannot follow.
Workload select_kernels(const Devices& devices, Selection selection);

/// Empty unless the selection names a context.
Cache cache_of(const Selection& selection);

struct Tuned {
  TuneResult result;           ///< The outcomes of the kernels, and then that of the settings.
  std::optional<Gain> gain{};  ///< Nothing after an interrupt, or if the settings failed.
};

/// `plugin` is as from plugin_environment(). The settings' job is added to the workload.
Tuned tune(const Bench& bench, const Environment& plugin, const Devices& devices, Workload& workload,
           TuneOptions options, const RoundListener& on_round);

}  // namespace tftune::llama
