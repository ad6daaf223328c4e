// Matrix products on arrays with any strides.
#include <nanobind/stl/tuple.h>

#include "operand.hpp"
#include "tftune/gemm.hpp"
#include "tftune/matmul.hpp"

namespace tftune::python {
namespace {

/// Whether the matrix is stored transposed, the distance between its stored rows, and that between the batch's
/// matrices.
using Placement = std::tuple<bool, int64_t, int64_t>;

MatrixForm form_in(const Placement& placement) {
  return std::get<0>(placement) ? MatrixForm::transposed : MatrixForm::plain;
}

PackedMatrix pack_floats(const Context& context, nb::handle weights, const Placement& placement, int64_t n, int64_t k) {
  const Operand b(weights);
  return without_gil(
      [&] { return PackedMatrix(context, b.floats(), n, k, form_in(placement), std::get<1>(placement)); });
}

void run_gemm(const Context& context, const std::tuple<int64_t, int64_t, int64_t, int64_t>& sizes, nb::handle x,
              const Placement& x_at, nb::handle w, const Placement& w_at, nb::handle out, const Placement& out_at,
              const std::optional<nb::handle>& bias_array, float alpha, float beta, const Config& config) {
  const PackedMatrix* packed = nb::isinstance<PackedMatrix>(w) ? nb::inst_ptr<PackedMatrix>(w) : nullptr;
  const Operand a(x), b(packed != nullptr ? nb::none() : w), c(out), bias(bias_array.value_or(nb::none()));
  const auto [batch, m, n, k] = sizes;
  const GemmDescription description{.m = m,
                                    .n = n,
                                    .k = k,
                                    .a = form_in(x_at),
                                    .b = packed != nullptr ? MatrixForm::packed : form_in(w_at),
                                    .lda = std::get<1>(x_at),
                                    .ldb = std::get<1>(w_at),
                                    .ldc = std::get<1>(out_at),
                                    .batch = batch,
                                    .stride_a = std::get<2>(x_at),
                                    .stride_b = std::get<2>(w_at),
                                    .stride_c = std::get<2>(out_at)};
  const nb::gil_scoped_release release;
  const GemmPlan plan = GemmPlan::cached(context, description, {.config = config});
  const GemmScaling scaling{alpha, beta, bias.floats()};
  if (packed != nullptr) return plan.run(a.floats(), *packed, c.floats(), scaling);
  plan.run(a.floats(), b.floats(), c.floats(), scaling);
}

Weights pack_weights(const Context& context, nb::handle array, const std::string& format, int64_t n, int64_t k,
                     int64_t experts) {
  const Operand data(array);
  return without_gil([&] { return Weights(context, data.bytes(), {format, n, k, experts}); });
}

/// x and out are matrices. Their elements of two bytes are bf16.
void run_matmul(const Context& context, nb::handle x_array, int64_t ldx, const Weights& w, nb::handle out, int64_t ldy,
                const std::optional<nb::handle>& bias_array, const std::optional<nb::handle>& routes_array,
                int64_t experts_used, const Config& config) {
  const Operand x(x_array), y(out), bias(bias_array.value_or(nb::none())), routes(routes_array.value_or(nb::none()));
  const auto type_of = [](const Operand& one) { return one.element_bytes() == 2 ? FloatType::bf16 : FloatType::f32; };
  const int64_t m = y.layout().shape[0] / std::max<int64_t>(experts_used, 1);
  const nb::gil_scoped_release release;
  MatmulPlan::cached(context,
                     {w.description(), m, type_of(x), type_of(y), ldx, ldy, experts_used, x.layout().shape[0] != m},
                     {.config = config})
      .run(w, {x.bytes(),
               y.bytes(),
               bias.floats(),
               {reinterpret_cast<const int32_t*>(routes.bytes().data()), routes.bytes().size() / sizeof(int32_t)}});
}

void convert_weights(const std::string& format, nb::handle weights_array, nb::handle blocks_array, bool to_blocks) {
  const Operand weights(weights_array), blocks(blocks_array);
  const nb::gil_scoped_release release;
  to_blocks ? quantize(format, weights.floats(), blocks.bytes()) : dequantize(format, blocks.bytes(), weights.floats());
}

}  // namespace

void bind_products(nb::module_& module) {
  nb::class_<PackedMatrix>(module, "PackedMatrix", "fp32 weights [N, K] as kernels read them, from Context.pack.")
      .def_prop_ro("shape", [](const PackedMatrix& packed) { return std::tuple(packed.n(), packed.k()); })
      .def_prop_ro("nbytes", &PackedMatrix::bytes);
  nb::class_<Weights>(module, "Weights",
                      "Weights [N, K] or [experts, N, K] as kernels read them, from Context.weights.")
      .def_prop_ro("format", [](const Weights& w) { return w.description().format; })
      .def_prop_ro("shape",
                   [](const Weights& w) {
                     const auto& [format, n, k, experts] = w.description();
                     return experts > 1 ? nb::make_tuple(experts, n, k) : nb::make_tuple(n, k);
                   })
      .def_prop_ro("nbytes", &Weights::bytes);
  module.def("pack", pack_floats);
  module.def("gemm", run_gemm);
  module.def("pack_weights", pack_weights);
  module.def("matmul", run_matmul);
  module.def("weight_formats", [] {
    nb::list names;
    for (const WeightFormat& format : weight_formats()) names.append(std::string(format.name));
    return names;
  });
  module.def("weights_bytes",
             [](const std::string& format, int64_t weights) { return weights_bytes(format, weights); });
  module.def("convert_weights", convert_weights);
}

}  // namespace tftune::python
