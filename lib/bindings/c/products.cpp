// tftune.h: matrix products.
#include <cstring>

#include "boundary.hpp"

struct tftune_weights {  // NOLINT(readability-identifier-naming): C's name
  std::variant<tftune::PackedMatrix, tftune::Weights> packed;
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

const char* format_of(const char* name) { return &required(name, "the format"); }

WeightsDescription weights_of(const tftune_weights_description* description) {
  const auto& [format, n, k, experts, in_place] = required(description, "the weights' description");
  return {format_of(format), n, k, experts != 0 ? experts : 1, in_place};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

tftune_status tftune_weights_create(const tftune_context* context, tftune_const_floats b, int64_t n, int64_t k,
                                    tftune_form form, int64_t ldb, tftune_weights** weights) {
  return created(weights, [&] { return PackedMatrix(context_of(context), span_of(b), n, k, matrix_form(form), ldb); });
}

void tftune_weights_destroy(tftune_weights* weights) { delete weights; }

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

tftune_status tftune_weights_bytes(const char* format, int64_t weights, int64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = weights_bytes(format_of(format), weights); });
}

tftune_status tftune_quantize(const char* format, tftune_const_floats weights, tftune_bytes blocks) {
  return guarded([&] { quantize(format_of(format), span_of(weights), span_of(blocks)); });
}

tftune_status tftune_dequantize(const char* format, tftune_const_bytes blocks, tftune_floats weights) {
  return guarded([&] { dequantize(format_of(format), span_of(blocks), span_of(weights)); });
}

tftune_status tftune_weights_create_matmul(const tftune_context* context, tftune_const_bytes data,
                                           const tftune_weights_description* description, tftune_bytes storage,
                                           tftune_weights** weights) {
  return created(
      weights, [&] { return Weights(context_of(context), span_of(data), weights_of(description), span_of(storage)); });
}

tftune_status tftune_weights_packed_bytes(const tftune_context* context, const tftune_weights_description* description,
                                          int64_t* bytes) {
  return guarded(
      [&] { required(bytes, "bytes") = Weights::packed_bytes(context_of(context), weights_of(description)); });
}

tftune_status tftune_matmul_create(const tftune_context* context, const tftune_matmul* matmul,
                                   const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const auto& [weights, m, x_bf16, y_bf16, ldx, ldy, experts_used, x_per_route] = required(matmul, "matmul");
    const auto type = [](bool bf16) { return bf16 ? FloatType::bf16 : FloatType::f32; };
    return MatmulPlan(context_of(context),
                      {weights_of(&weights), m, type(x_bf16), type(y_bf16), ldx, ldy, experts_used, x_per_route},
                      options_of(options));
  });
}

tftune_status tftune_matmul_scratch_bytes(const tftune_plan* plan, int64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = plan_of<MatmulPlan>(plan, "tftune_matmul_create").scratch_bytes(); });
}

tftune_status tftune_matmul_run(const tftune_plan* plan, const tftune_weights* w, const tftune_matmul_arrays* arrays,
                                const tftune_lent_thread* thread) {
  return guarded([&] {
    const auto& matmul = plan_of<MatmulPlan>(plan, "tftune_matmul_create");
    const auto& weights = packed_of<Weights>(w, "tftune_weights_create_matmul");
    const auto& [x, y, bias, routes, route_count] = required(arrays, "arrays");
    matmul.run(weights, {span_of(x), span_of(y), span_of(bias), span_of(routes, route_count)}, thread_of(thread));
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c
