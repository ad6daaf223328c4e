// Runs the register tiles over each block of a product, for every ISA and every form of the operands.
#pragma once

#include "ops/gemm/kernels.hpp"
#include "ops/list.hpp"
#include "ops/product/grid.hpp"

namespace tftune {

/// The first product's operands, and the strides to those of the next product in the batch.
struct GemmOperands {
  Strided a;
  Strided b;  ///< When packed, `stride` is the distance between panels.
  float* c;
  int64_t ldc;
  int64_t a_step, b_step, c_step;
  float alpha, beta;
  const float* bias;
};

/// Immutable.
class BlockedGemm {
 public:
  /// The config is legal for the problem.
  BlockedGemm(Isa isa, const Problem& problem, const Config& config);

  void run(const Team& team, const GemmOperands& operands) const;
  int64_t scratch_bytes() const { return Team::scratch_bytes(blocking_.threads, blocking_.threads * thread_bytes_); }

 private:
  class Step;

  const GemmKernels& kernels_;
  const Microkernel& microkernel_;
  Blocking blocking_;
  int64_t m_;
  int64_t lanes_;
  bool b_packed_;
  bool prefetches_ = true;
  bool prefetches_to_l1_ = false;
  int64_t thread_bytes_;
};

const GemmKernels& gemm_kernels_for(Isa isa);

/// The distance between packed panels that run `k` deep: an odd number of cache lines, so that panels read side by
/// side fall into different cache sets.
constexpr int64_t panel_stride(int64_t k, int64_t lanes) { return 16 * (divide_up(k * lanes, 16) | 1); }

/// Rows of A cost more when B is packed: B's loads overlap the arithmetic, while loading and copying A stalls it.
inline double gemm_row_cost(const Problem& problem) { return form_of(problem, "b") == MatrixForm::packed ? 4 : 1; }

}  // namespace tftune
