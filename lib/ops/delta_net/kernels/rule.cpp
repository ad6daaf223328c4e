// A piece's rows of the state are transposed into L1, so that no sum runs across a vector. Each token then takes one
// pass over them, which updates them, and multiplies them both by its query and by the next token's key.
#include <cmath>

#include "ops/delta_net/kernels.hpp"

// clang-format off
#include "machine/simd_transpose.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tftune {
namespace {

void run_delta_piece(const DeltaNetDescription& sizes, const DeltaNetArrays& arrays, const DeltaPiece& piece,
                     float* state) {
  constexpr int64_t rows = delta_rows(this_isa), vectors = rows / lanes;
  const Floats d;
  const int64_t head = sizes.head, first = piece.sequence * sizes.tokens, last = first + sizes.tokens - 1;
  const int64_t state_at = ((piece.sequence * sizes.heads + piece.head) * head + piece.first_row) * head;
  const int64_t key_at = piece.head % sizes.key_heads * head, value_at = piece.head * head + piece.first_row;
  const FloatVector scale = hn::Set(d, 1 / std::sqrt(static_cast<float>(head)));
  transpose_words(&arrays.state[state_at], head, rows, head, state, rows);

  FloatVector recalled[vectors];  // S k, for the coming token.
  std::fill_n(recalled, vectors, hn::Zero(d));
  for (int64_t i = 0; i < head; ++i) {
    const FloatVector key = hn::Set(d, arrays.k[first * arrays.k_stride + key_at + i]);
    TFTUNE_UNROLL
    for (int64_t v = 0; v < vectors; ++v)
      recalled[v] = hn::MulAdd(hn::Load(d, state + i * rows + v * lanes), key, recalled[v]);
  }

  for (int64_t token = first; token <= last; ++token) {
    const float* const q = &arrays.q[token * arrays.q_stride + key_at];
    const float* const k = &arrays.k[token * arrays.k_stride + key_at];
    const float* const next_k = token < last ? k + arrays.k_stride : k;
    const float* const values = &arrays.v[token * arrays.v_stride + value_at];
    float* const y = &arrays.y[token * sizes.heads * head + value_at];
    const FloatVector decay = hn::Set(d, std::exp(arrays.gate[token * sizes.heads + piece.head]));
    const FloatVector beta = hn::Set(d, arrays.beta[token * sizes.heads + piece.head]);
    FloatVector change[vectors], answer[vectors];
    TFTUNE_UNROLL
    for (int64_t v = 0; v < vectors; ++v) {
      change[v] = hn::Mul(beta, hn::NegMulAdd(decay, recalled[v], hn::LoadU(d, values + v * lanes)));
      recalled[v] = answer[v] = hn::Zero(d);
      prefetch(values, 2 * arrays.v_stride + v * lanes);
      prefetch(y, sizes.heads * head + v * lanes);
    }
    for (int64_t line = 0; line < head; line += line_floats) {
      prefetch(q, arrays.q_stride + line);
      prefetch(next_k, arrays.k_stride + line);
      _Pragma("GCC unroll 4") for (int64_t i = line; i < line + line_floats; ++i) {
        const FloatVector key = hn::Set(d, k[i]), query = hn::Set(d, q[i]), next_key = hn::Set(d, next_k[i]);
        TFTUNE_UNROLL
        for (int64_t v = 0; v < vectors; ++v) {
          float* const at = state + i * rows + v * lanes;
          const FloatVector updated = hn::MulAdd(change[v], key, hn::Mul(hn::Load(d, at), decay));
          hn::Store(updated, d, at);
          answer[v] = hn::MulAdd(updated, query, answer[v]);
          recalled[v] = hn::MulAdd(updated, next_key, recalled[v]);
        }
      }
    }
    TFTUNE_UNROLL
    for (int64_t v = 0; v < vectors; ++v) hn::StoreU(hn::Mul(answer[v], scale), d, y + v * lanes);
    const int64_t kept_at = (last - token) * sizes.sequences * sizes.heads * head * head + state_at;
    if (kept_at < std::ssize(arrays.states)) transpose_words(state, rows, head, rows, &arrays.states[kept_at], head);
  }
}

}  // namespace
}  // namespace tftune
HWY_AFTER_NAMESPACE();

template <>
tftune::DeltaKernel tftune::delta_kernel<tftune::this_isa>() {
  return run_delta_piece;
}
