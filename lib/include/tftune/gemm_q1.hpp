// fp32 activations times 1-bit weights in the Q1_0 format (GGUF type 41).
//
// A Q1_0 block holds 128 weights in 18 bytes: an fp16 scale d, then a bit for each, least significant first, that says
// +d (1) or -d (0). As in ggml, activations are rounded to int8 in groups of 32 with a scale each; the integer sums are
// exact. On one kernel ISA the result has the same bits for every config and thread count.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tftune/context.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// The size of `weights` weights as Q1_0 blocks. Throws unless that is a multiple of 128.
int64_t q1_bytes(int64_t weights);

/// A block's scale is the mean magnitude of its weights. Throws for a weight that is not finite, and for a scale that
/// fp16 cannot hold.
void quantize_q1(std::span<const float> weights, std::span<std::byte> blocks);
void dequantize_q1(std::span<const std::byte> blocks, std::span<float> weights);

/// A copy of W[n,k] in the order in which kernels read it, at most 1.1 times the size of its blocks. It depends on the
/// kernel ISA only, so it serves every config and outlives any retuning. Immutable; copies share the data.
class PackedQ1 {
 public:
  /// `blocks` is the tensor as a GGUF file stores it: n rows of k / 128 blocks.
  PackedQ1(const Context& context, std::span<const std::byte> blocks, int64_t n, int64_t k);

  int64_t n() const;
  int64_t k() const;
  int64_t bytes() const;

 private:
  friend class GemmQ1Plan;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Y[m,n] = X[m,k] * W[n,k] transposed + bias. Immutable and safe to share between threads.
class GemmQ1Plan {
 public:
  GemmQ1Plan(const Context& context, int64_t m, int64_t n, int64_t k, const PlanOptions& options = {});

  /// The same plan through the context's plan cache.
  static GemmQ1Plan cached(const Context& context, int64_t m, int64_t n, int64_t k, const PlanOptions& options = {});

  /// X and Y are row-major without gaps, at any alignment. `bias` is empty or has n values. A row of X that holds NaN
  /// or an infinity gives a row of NaN.
  void run(std::span<const float> x, const PackedQ1& w, std::span<float> y, std::span<const float> bias = {}) const;

  const Choice& choice() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// The one-call form, for `m` rows of X.
inline void gemm_q1(const Context& context, int64_t m, std::span<const float> x, const PackedQ1& w, std::span<float> y,
                    std::span<const float> bias = {}) {
  GemmQ1Plan::cached(context, m, w.n(), w.k()).run(x, w, y, bias);
}

}  // namespace tftune
#pragma GCC visibility pop
