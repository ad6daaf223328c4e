// tftune.h: matrix products.
#include <cstring>

#include "boundary.hpp"

struct tftune_weights {  // NOLINT(readability-identifier-naming): C's name
  std::variant<tftune::PackedMatrix, tftune::PackedQ1> packed;
};

namespace tftune::c {
namespace {

MatrixForm matrix_form(const tftune_form& form) {
  // C lets an enum hold any int, which C++ may not read as that enum.
  int value = 0;
  std::memcpy(&value, &form, sizeof(value));
  if (value < TFTUNE_PLAIN || value > TFTUNE_PACKED) reject("gemm: " + std::to_string(value) + " is not a tftune_form");
  return static_cast<MatrixForm>(value);
}

template <class Packed>
const Packed& packed_of(const tftune_weights* weights, const char* maker) {
  const Packed* held = std::get_if<Packed>(&required(weights, "weights").packed);
  if (held == nullptr) reject(std::string("this call takes weights from ") + maker);
  return *held;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

tftune_status tftune_weights_create(const tftune_context* context, tftune_const_floats b, int64_t n, int64_t k,
                                    tftune_form form, int64_t ldb, tftune_weights** weights) {
  return created(weights, [&] { return PackedMatrix(context_of(context), span_of(b), n, k, matrix_form(form), ldb); });
}

tftune_status tftune_weights_create_q1(const tftune_context* context, tftune_const_bytes blocks, int64_t n, int64_t k,
                                       tftune_weights** weights) {
  return created(weights, [&] { return PackedQ1(context_of(context), span_of(blocks), n, k); });
}

void tftune_weights_destroy(tftune_weights* weights) { delete weights; }

tftune_status tftune_quantize_q1(tftune_const_floats weights, tftune_bytes blocks) {
  return guarded([&] { quantize_q1(span_of(weights), span_of(blocks)); });
}

tftune_status tftune_dequantize_q1(tftune_const_bytes blocks, tftune_floats weights) {
  return guarded([&] { dequantize_q1(span_of(blocks), span_of(weights)); });
}

tftune_status tftune_gemm_create(const tftune_context* context, const tftune_gemm* gemm,
                                 const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const auto& [m, n, k, a, b, lda, ldb, ldc, batch, stride_a, stride_b, stride_c] = required(gemm, "gemm");
    return GemmPlan(
        context_of(context),
        {m, n, k, matrix_form(a), matrix_form(b), lda, ldb, ldc, batch != 0 ? batch : 1, stride_a, stride_b, stride_c},
        options_of(options));
  });
}

tftune_status tftune_gemm_run(const tftune_plan* plan, float alpha, tftune_const_floats a, tftune_const_floats b,
                              float beta, tftune_floats c, tftune_const_floats bias) {
  return guarded([&] {
    plan_of<GemmPlan>(plan, "tftune_gemm_create").run(span_of(a), span_of(b), span_of(c), {alpha, beta, span_of(bias)});
  });
}

tftune_status tftune_gemm_run_packed(const tftune_plan* plan, float alpha, tftune_const_floats a,
                                     const tftune_weights* b, float beta, tftune_floats c, tftune_const_floats bias) {
  return guarded([&] {
    plan_of<GemmPlan>(plan, "tftune_gemm_create")
        .run(span_of(a), packed_of<PackedMatrix>(b, "tftune_weights_create"), span_of(c), {alpha, beta, span_of(bias)});
  });
}

tftune_status tftune_gemm_q1_create(const tftune_context* context, int64_t m, int64_t n, int64_t k,
                                    const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] { return GemmQ1Plan(context_of(context), m, n, k, options_of(options)); });
}

tftune_status tftune_gemm_q1_run(const tftune_plan* plan, tftune_const_floats x, const tftune_weights* w,
                                 tftune_floats y, tftune_const_floats bias) {
  return guarded([&] {
    plan_of<GemmQ1Plan>(plan, "tftune_gemm_q1_create")
        .run(span_of(x), packed_of<PackedQ1>(w, "tftune_weights_create_q1"), span_of(y), span_of(bias));
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c
