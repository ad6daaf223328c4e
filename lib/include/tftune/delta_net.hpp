// The gated delta rule, which takes the place of attention in most layers of Qwen3.5 and Qwen3-Next. Each head has a
// square state S[value, key]. For each token in turn:
//
//   S = exp(gate) * S        S += beta * (v - S k) k'        y = S q / sqrt(head)
//
// Everything is fp32. The result has the same bits for every config and thread count.
#pragma once

#include <memory>

#include "tftune/context.hpp"
#include "tftune/threads.hpp"

#pragma GCC visibility push(default)
namespace tftune {

constexpr int64_t delta_head_multiple = 32, max_delta_head = 1024;

struct DeltaNetDescription {
  int64_t tokens = 0;  ///< Of each sequence.
  int64_t heads = 0;
  int64_t key_heads = 0;  ///< Of Q and K; 0 for as many as heads. Head h uses number h % key_heads, as in GGUF files.
  int64_t head = 0;       ///< The width: a multiple of delta_head_multiple, up to max_delta_head.
  int64_t sequences = 1;
};

/// No output may overlap another array.
struct DeltaNetArrays {
  std::span<const float> q, k;        ///< [sequences, tokens, key_heads, head]
  std::span<const float> v;           ///< [sequences, tokens, heads, head]
  std::span<const float> gate, beta;  ///< [sequences, tokens, heads]
  std::span<const float> state;       ///< [sequences, heads, head, head], before the first token.
  std::span<float> y;                 ///< [sequences, tokens, heads, head]

  /// One or more arrays like `state`: after the last token, after the one before it, and so on, to let a caller take
  /// tokens back. Those beyond the number of tokens are not written.
  std::span<float> states;

  /// The floats from one token to the next, where there are gaps.
  int64_t q_stride = 0, k_stride = 0, v_stride = 0;
};

/// Immutable and safe to share between threads.
class DeltaNetPlan {
 public:
  DeltaNetPlan(const Context& context, const DeltaNetDescription& description, const PlanOptions& options = {});

  void run(const DeltaNetArrays& arrays, const LentThread& thread = own_threads) const;
  int64_t scratch_bytes() const;  ///< For lent threads.

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tftune
#pragma GCC visibility pop
