// Times the plug-in against ggml's own kernels for one format, in the host's process and on its CPU.
#pragma once

#include "bindings/ggml/host.hpp"

namespace tftune::ggml {

struct RaceResult {
  double speedup;  ///< Over the fastest of ggml's buffer types: the geometric mean for one row and for many.
  bool agrees;     ///< The results are ggml's, up to rounding.
};

/// Runs small graphs on the calling thread, for some milliseconds. With `own`, the plug-in's buffer type, each side
/// may copy the weights into its own order. Without, they lie in a plain buffer.
RaceResult race(const Host& host, Words own, const WeightFormat& format);

}  // namespace tftune::ggml
