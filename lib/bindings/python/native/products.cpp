// The matrix products, for Context's methods and for tftune.torch. They check their arrays' shapes here, which takes a
// fraction of Python's time. `threads` is the size of PyTorch's own team for a layer of a model, and else 0.
#include <algorithm>
#include <bit>

#include "operand.hpp"
#include "tftune/gemm.hpp"
#include "tftune/matmul.hpp"
#include "tftune/threads.hpp"

namespace tftune::python {
namespace {

Extents shape_of(const Weights& w) {
  const auto& [format, n, k, experts, in_place] = w.description();
  return experts > 1 ? Extents{experts, n, k} : Extents{n, k};
}

/// All but the last.
std::span<const int64_t> leading_axes(const Operand& array) {
  return std::span(array.shape()).first(array.shape().size() - 1);
}

/// How an array lies as a matrix whose columns are its last axis, or as a batch of them along its first.
struct Placement {
  bool by_columns = false;
  int64_t leading = 0;            ///< From one stored row to the next.
  std::optional<int64_t> step{};  ///< From one matrix of the batch to the next.
};

std::optional<Placement> placement_of(const Operand& array, bool batched) {
  const auto& [shape, strides] = array.layout();
  if (strides.empty()) return Placement{};
  int64_t rows = 1;
  int64_t row_step = 0;
  for (int64_t axis = std::ssize(shape) - 2; axis >= (batched ? 1 : 0); --axis) {
    if (shape[axis] == 1) continue;
    if (rows == 1) row_step = strides[axis];
    if (strides[axis] != rows * row_step) return std::nullopt;
    rows *= shape[axis];
  }
  const int64_t columns = shape.back();
  const int64_t column_step = columns > 1 ? strides.back() : 0;
  const int64_t step = batched && shape[0] > 1 ? strides[0] : 0;
  if (step < 0) return std::nullopt;
  if ((columns == 1 || column_step == 1) && (rows == 1 || row_step >= columns)) return Placement{false, row_step, step};
  if ((rows == 1 || row_step == 1) && (columns == 1 || column_step >= rows)) return Placement{true, column_step, step};
  return std::nullopt;
}

/// The input is copied only if no placement that the op takes describes it.
Placement place_input(Operand& input, bool batched, bool takes_columns) {
  const std::optional<Placement> placement = placement_of(input, batched);
  if (placement && (takes_columns || !placement->by_columns)) return *placement;
  input.make_dense();
  return {};
}

Placement place_output(const char* op, const Operand& out, const Extents& shape, bool batched) {
  if (out.shape() != shape)
    refuse("{}: out must have the shape {}; got {}", op, as_tuple(shape), as_tuple(out.shape()));
  const std::optional<Placement> placement = placement_of(out, batched);
  if (!placement || placement->by_columns)
    refuse("{}: out must have contiguous, evenly spaced rows; got the strides {}", op, out.array().attr("strides"));
  return *placement;
}

void place_bias(const char* op, Operand& bias, std::span<const int64_t> shape) {
  if (bias.given() && !std::ranges::equal(bias.shape(), shape)) {
    refuse("{}: bias must have the shape {}; got {}", op, as_tuple({shape.begin(), shape.end()}),
           as_tuple(bias.shape()));
  }
  bias.make_dense();
}

/// The library's B is [K, N], so weights that are stored by rows are its transposed form.
MatrixForm weights_form(const Placement& w) { return w.by_columns ? MatrixForm::plain : MatrixForm::transposed; }

/// A layer's weights are cold, since the model's other layers have run meanwhile.
PlanOptions options_for(const std::optional<Config>& config, int threads) {
  return {config.value_or(Config()), threads, threads > 0 ? std::optional(CacheState::cold) : std::nullopt};
}

PackedMatrix pack_matrix(const Context& context, nb::handle array, int threads) {
  Operand w(array);
  if (w.shape().size() != 2) refuse("pack: w must have 2 axes, [N, K]; got {}", as_tuple(w.shape()));
  const Placement at = place_input(w, false, true);
  const nb::gil_scoped_release release;
  const HostTeam team(threads);
  return {context, w.as<float>(), w.shape()[0], w.shape()[1], weights_form(at), at.leading};
}

nb::object run_gemm(const Context& context, nb::handle x_array, nb::handle w_array, const OptionalArray& bias_array,
                    const OptionalArray& out_array, float alpha, float beta, const std::optional<Config>& config,
                    int threads) {
  if (beta != 0 && !out_array) refuse("gemm: beta scales what out holds, so it needs out");
  const PackedMatrix* packed = nb::isinstance<PackedMatrix>(w_array) ? nb::inst_ptr<PackedMatrix>(w_array) : nullptr;
  Operand x(x_array), w(packed != nullptr ? OptionalArray() : w_array), bias(bias_array);
  const Extents w_shape = packed != nullptr ? Extents{packed->n(), packed->k()} : w.shape();
  const bool batched = w_shape.size() == 3;
  if (!batched && w_shape.size() != 2)
    refuse("gemm: w must have 2 or 3 axes, ending in [N, K]; got {}", as_tuple(w_shape));
  const int64_t batch = batched ? w_shape[0] : 1, n = w_shape.end()[-2], k = w_shape.back();
  Extents shape = x.shape();
  if (shape.empty() || shape.back() != k || (batched && (shape.size() != 3 || shape[0] != batch))) {
    refuse("gemm: for w of the shape {}, x must be [{}, {}]; got {}", as_tuple(w_shape),
           batched ? std::to_string(batch) + ", M" : "...", k, as_tuple(shape));
  }
  place_bias("gemm", bias, {&n, 1});
  shape.back() = n;
  const Operand out = Operand(out_array).or_new(shape, x);
  const Placement c = place_output("gemm", out, shape, batched);
  const Placement a = place_input(x, batched, true), b = place_input(w, batched, true);
  const GemmDescription description{.m = product_of(leading_axes(x).subspan(batched ? 1 : 0)),
                                    .n = n,
                                    .k = k,
                                    .a = a.by_columns ? MatrixForm::transposed : MatrixForm::plain,
                                    .b = packed != nullptr ? MatrixForm::packed : weights_form(b),
                                    .lda = a.leading,
                                    .ldb = b.leading,
                                    .ldc = c.leading,
                                    .batch = batch,
                                    .stride_a = a.step,
                                    .stride_b = b.step,
                                    .stride_c = c.step};
  without_gil([&] {
    const HostTeam team(threads);
    const GemmPlan plan = GemmPlan::cached(context, description, options_for(config, threads));
    const GemmScaling scaling{alpha, beta, bias.as<float>()};
    if (packed != nullptr) return plan.run(x.as<float>(), *packed, out.as<float>(), scaling);
    plan.run(x.as<float>(), w.as<float>(), out.as<float>(), scaling);
  });
  return out.array();
}

Weights pack_weights(const Context& context, nb::handle array, const std::string& format, int64_t n, int64_t k,
                     int64_t experts, int threads) {
  const Operand data(array);
  const nb::gil_scoped_release release;
  const HostTeam team(threads);
  return {context, data.bytes(), {format, n, k, experts}};
}

/// The binding keeps the array alive as long as the result.
Weights view_weights(const Context& context, nb::handle array, const std::string& format, int64_t n, int64_t k,
                     int64_t experts) {
  return {context, Operand(array).bytes(), {format, n, k, experts, true}};
}

void unpack_weights(const Weights& w, nb::handle array) {
  const Operand data(array);
  without_gil([&] { w.unpack(data.bytes()); });
}

FloatType float_type(const Operand& array) { return array.element_bytes() == 2 ? FloatType::bf16 : FloatType::f32; }

/// The routes are int32, and dense.
nb::object run_matmul(const Context& context, nb::handle x_array, const Weights& w, const OptionalArray& bias_array,
                      const OptionalArray& out_array, const OptionalArray& routes_array,
                      const std::optional<Config>& config, int threads) {
  Operand x(x_array), bias(bias_array);
  const Operand routes(routes_array);
  MatmulDescription description{w.description()};
  const auto& [format, n, k, experts, in_place] = w.description();
  if (x.shape().empty() || x.shape().back() != k) {
    refuse("matmul: for w of the shape {}, x must be [..., {}]; got {}", as_tuple(shape_of(w)), k, as_tuple(x.shape()));
  }
  Extents shape = x.shape();
  if (routes.given()) {
    description.experts_used = routes.shape().empty() ? 0 : routes.shape().back();
    description.x_per_route = std::ranges::equal(leading_axes(x), routes.shape());
    if (description.experts_used == 0 ||
        !(description.x_per_route || std::ranges::equal(leading_axes(x), leading_axes(routes)))) {
      refuse("matmul: routes must be [..., U] with U of at least 1, and x [..., K] or [..., U, K]; got {} and {}",
             as_tuple(routes.shape()), as_tuple(x.shape()));
    }
    if (!description.x_per_route) shape.insert(shape.end() - 1, description.experts_used);
  } else if (experts > 1) {
    refuse("matmul: weights of {} experts need routes", experts);
  }
  const bool bias_per_expert = experts > 1 || (routes.given() && bias.shape().size() == 2);
  const std::array bias_shape{experts, n};
  place_bias("matmul", bias, std::span(bias_shape).last(bias_per_expert ? 2 : 1));
  shape.back() = n;
  const Operand out = Operand(out_array).or_new(shape, x);
  description.m = product_of(leading_axes(routes.given() ? routes : x));
  description.x = float_type(x);
  description.y = float_type(out);
  description.ldy = place_output("matmul", out, shape, false).leading;
  description.ldx = place_input(x, false, false).leading;
  without_gil([&] {
    const auto short_bias = float_type(bias) == FloatType::bf16 ? bias.as<uint16_t>() : std::span<uint16_t>();
    std::vector<float> widened(short_bias.size());
    std::ranges::transform(short_bias, widened.begin(), [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    const HostTeam team(threads);
    MatmulPlan::cached(context, description, options_for(config, threads))
        .run(w, {x.bytes(), out.bytes(), widened.empty() ? bias.as<float>() : widened, routes.as<int32_t>()});
  });
  return out.array();
}

void convert_weights(const std::string& format, nb::handle weights_array, nb::handle blocks_array, bool to_blocks) {
  const Operand weights(weights_array), blocks(blocks_array);
  const nb::gil_scoped_release release;
  if (to_blocks) return quantize(format, weights.as<float>(), blocks.bytes());
  dequantize(format, blocks.bytes(), weights.as<float>());
}

}  // namespace

void bind_products(nb::module_& module) {
  nb::class_<PackedMatrix>(module, "PackedMatrix", "fp32 weights [N, K] as kernels read them, from Context.pack.")
      .def_prop_ro("shape", [](const PackedMatrix& packed) { return nb::make_tuple(packed.n(), packed.k()); })
      .def_prop_ro("nbytes", &PackedMatrix::bytes);
  nb::class_<Weights>(module, "Weights",
                      "Weights [N, K] or [experts, N, K] as kernels read them, from Context.weights.")
      .def_prop_ro("format", [](const Weights& w) { return w.description().format; })
      .def_prop_ro("shape", [](const Weights& w) { return as_tuple(shape_of(w)); })
      .def_prop_ro("in_place", [](const Weights& w) { return w.description().in_place; })
      .def_prop_ro("nbytes", &Weights::bytes);
  module.def("pack", pack_matrix);
  module.def("gemm", run_gemm);
  module.def("pack_weights", pack_weights);
  module.def("view_weights", view_weights, nb::keep_alive<0, 2>());
  module.def("unpack_weights", unpack_weights);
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
