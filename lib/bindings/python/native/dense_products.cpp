// The short way to a product, for arrays without gaps whose types and sizes the package has checked. Each is an
// address, which is 0 for none, or a NumPy array. `threads` is the size of PyTorch's own team for a layer of a model,
// and else 0.
#include <algorithm>
#include <bit>

#include "bindings.hpp"
#include "tftune/gemm.hpp"
#include "tftune/matmul.hpp"
#include "tftune/threads.hpp"

namespace tftune::python {
namespace {

/// The caller's reference keeps an array's memory in place.
uintptr_t address_of(nb::handle array) {
  if (PyLong_Check(array.ptr())) return reinterpret_cast<uintptr_t>(PyLong_AsVoidPtr(array.ptr()));
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  PyBuffer_Release(&view);
  return reinterpret_cast<uintptr_t>(view.buf);
}

PlanOptions options_for(int threads) {
  return threads > 0 ? PlanOptions{.threads = threads, .cache = CacheState::cold} : PlanOptions{};
}

MatrixForm weight_form(bool rows_are_outputs) { return rows_are_outputs ? MatrixForm::transposed : MatrixForm::plain; }

PackedMatrix pack_dense(const Context& context, uintptr_t weight, int64_t n, int64_t k, bool rows_are_outputs,
                        int threads) {
  const HostTeam team(threads);
  return {context, span_at<float>(weight, n * k), n, k, weight_form(rows_are_outputs)};
}

Weights pack_dense_blocks(const Context& context, uintptr_t blocks, const std::string& format, int64_t n, int64_t k,
                          int64_t experts, int threads) {
  const HostTeam team(threads);
  return {context, span_at(blocks, experts * n * weights_bytes(format, k)), {format, n, k, experts}};
}

void unpack_dense(const Weights& w, uintptr_t to) {
  const auto& [format, n, k, experts] = w.description();
  w.unpack(span_at(to, experts * n * weights_bytes(format, k)));
}

void dense_gemm(const Context& context, nb::handle x, nb::handle weight, nb::handle bias, nb::handle out, int64_t m,
                int64_t n, int64_t k, bool rows_are_outputs, int threads) {
  const PackedMatrix* packed = nb::isinstance<PackedMatrix>(weight) ? nb::inst_ptr<PackedMatrix>(weight) : nullptr;
  const auto a = span_at<float>(address_of(x), m * k), c = span_at<float>(address_of(out), m * n);
  const auto b = span_at<float>(packed != nullptr ? 0 : address_of(weight), n * k);
  const GemmScaling scaling{.bias = span_at<float>(address_of(bias), n)};
  const nb::gil_scoped_release release;
  const HostTeam team(threads);
  const MatrixForm form = packed != nullptr ? MatrixForm::packed : weight_form(rows_are_outputs);
  const GemmPlan plan = GemmPlan::cached(context, {.m = m, .n = n, .k = k, .b = form}, options_for(threads));
  packed != nullptr ? plan.run(a, *packed, c, scaling) : plan.run(a, b, c, scaling);
}

/// x, the bias and out are all fp32 or all bf16. A mixture has `used` routes for each of the m tokens.
void dense_matmul(const Context& context, nb::handle x, const Weights& w, nb::handle bias, nb::handle out, int64_t m,
                  bool bf16, int threads, uintptr_t routes, int64_t used, bool x_per_route) {
  const auto& [format, n, k, experts] = w.description();
  const int64_t row_bytes = (bf16 ? 2 : 4) * m;
  MatmulArrays arrays{span_at(address_of(x), row_bytes * (x_per_route ? used : 1) * k),
                      span_at(address_of(out), row_bytes * std::max<int64_t>(used, 1) * n),
                      {},
                      span_at<int32_t>(routes, m * used)};
  const auto short_bias = span_at<uint16_t>(bf16 ? address_of(bias) : 0, experts * n);
  std::vector<float> wide_bias(short_bias.size());
  std::ranges::transform(short_bias, wide_bias.begin(), [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  arrays.bias = bf16 ? wide_bias : span_at<float>(address_of(bias), experts * n);
  const nb::gil_scoped_release release;
  const HostTeam team(threads);
  const FloatType type = bf16 ? FloatType::bf16 : FloatType::f32;
  MatmulPlan::cached(context, {w.description(), m, type, type, 0, 0, used, x_per_route}, options_for(threads))
      .run(w, arrays);
}

}  // namespace

void bind_dense_products(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> released;
  module.def("pack_dense", pack_dense, released);
  module.def("pack_dense_blocks", pack_dense_blocks, released);
  module.def("unpack_dense", unpack_dense, released);
  module.def("dense_gemm", dense_gemm);
  module.def("dense_matmul", dense_matmul);
}

}  // namespace tftune::python
