// A trial of attention, on arrays that lie as llama.cpp's do.
#pragma once

#include "tftune/attention.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {

/// The queries are the last keys, and each sees the keys up to itself. If they outnumber the keys, there is no mask.
inline bool is_causal(const AttentionDescription& sizes) { return sizes.queries <= sizes.keys; }

/// The bytes of a trial's arrays.
struct AttentionBytes {
  explicit AttentionBytes(const AttentionDescription& sizes);

  double q, k, v, y, mask;
};

std::unique_ptr<Trial> open_attention_trial(const Context& context, const Problem& problem);

}  // namespace tftune
