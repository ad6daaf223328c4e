#include "tune/layout/layer_kernels.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "tftune/binary.hpp"
#include "tftune/gemm.hpp"
#include "tune/layout/onednn.hpp"
#include "tune/layout/parameters.hpp"

namespace tftune {
namespace {

bool needs_onednn(const LayerDescription& layer) {
  return layer.op != LayerKind::matmul && layer.function != "bias" && layer.function != "add";
}

size_t element_count(const std::vector<int64_t>& dims) { return checked_elements(dims, "dims"); }

/// Where the [S, F] matrices of a batch lie.
struct SequenceSteps {
  SequenceSteps(const std::string& layout, const std::vector<int64_t>& dims)
      : batch(layout == "BSF" ? dims[1] * dims[2] : dims[2]),
        row(layout == "BSF" ? dims[2] : dims[0] * dims[2]),
        size(element_count(dims)) {}

  int64_t batch;
  int64_t row;
  size_t size;
};

LayerCall matmul_layer(const Context& context, const LayerDescription& layer, const std::string& layout,
                       const PlanOptions& options) {
  const SequenceSteps from(layout, layer.dims);
  const SequenceSteps to(layout, output_dims(layer));
  // Summed over F, the rows of the whole batch are one matrix in either layout.
  GemmDescription gemm{.m = layer.dims[0] * layer.dims[1],
                       .n = layer.outputs,
                       .k = fan_in(layer),
                       .b = layer.transpose_b ? MatrixForm::transposed : MatrixForm::plain};
  if (layer.transpose_a) {
    gemm = {layer.dims[2], gemm.n, gemm.k,  MatrixForm::transposed, gemm.b, from.row, 0, to.row, layer.dims[0],
            from.batch,    0,      to.batch};
  }
  return [from, to, plan = GemmPlan(context, gemm, options),
          weights = std::make_shared<Buffer>(parameter_values(layer, LayerParameter::weights)),
          bias = std::make_shared<Buffer>(parameter_values(layer, LayerParameter::bias))](const float* in, float* out) {
    plan.run({in, from.size}, elements_of<float>(*weights), {out, to.size}, {.bias = elements_of<float>(*bias)});
  };
}

/// One sequence at a time, with its heads as a batch of products that read and write the tensors where they lie.
LayerCall attention_layer(const Context& context, const LayerDescription& layer, const std::string& layout,
                          const PlanOptions& options) {
  const SequenceSteps from(layout, input_dims(layer));
  const SequenceSteps to(layout, layer.dims);
  const int64_t length = layer.dims[1];
  const int64_t features = layer.dims[2];
  const int64_t width = features / layer.heads;
  const GemmPlan score(context,
                       {.m = length,
                        .n = length,
                        .k = width,
                        .b = MatrixForm::transposed,
                        .lda = from.row,
                        .ldb = from.row,
                        .batch = layer.heads,
                        .stride_a = width,
                        .stride_b = width},
                       options);
  const GemmPlan mix(context,
                     {.m = length,
                      .n = width,
                      .k = length,
                      .ldb = from.row,
                      .ldc = to.row,
                      .batch = layer.heads,
                      .stride_b = width,
                      .stride_c = width},
                     options);
  return [=, batch = layer.dims[0], softmax = onednn_layer(layer, layout, options.threads),
          scratch = std::make_shared<Buffer>(4 * layer.heads * length * length)](const float* in, float* out) {
    const std::span<float> scores = elements_of<float>(*scratch);
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      const auto queries = std::span(in, from.size).subspan(sequence * from.batch);
      score.run(queries, queries.subspan(features), scores, {.alpha = 1 / std::sqrt(static_cast<float>(width))});
      softmax(scores.data(), scores.data());
      mix.run(scores, queries.subspan(2 * features), std::span(out, to.size).subspan(sequence * to.batch));
    }
  };
}

LayerCall sum_layer(const Context& context, const LayerDescription& layer, const std::string& layout,
                    const PlanOptions& options) {
  const std::string plain = plain_layouts(layer.dims.size()).front();
  const auto stored_shape = [&](const std::vector<int64_t>& dims) {
    return layout_conversion(dims, layout, plain).in.shape;
  };
  const size_t size = element_count(layer.dims);
  BinaryDescription description{.a = {stored_shape(layer.dims)}};
  const auto operand = std::make_shared<Buffer>();
  if (layer.function == "bias") {
    *operand = parameter_values(layer, LayerParameter::bias);
    description.b = {stored_shape(layer.dims.size() == 4 ? std::vector<int64_t>{1, layer.dims[1], 1, 1}
                                                         : std::vector<int64_t>{1, 1, layer.dims[2]})};
  } else {
    *operand = Buffer(4 * size);
    description.b = description.a;
    PermutePlan(context, layout_conversion(layer.dims, plain, layout), options)
        .run(elements_of<float>(parameter_values(layer, LayerParameter::addend)), elements_of<float>(*operand));
  }
  return [size, operand, plan = BinaryPlan(context, description, options)](const float* in, float* out) {
    plan.run(std::span(in, size), elements_of<float>(*operand), std::span(out, size));
  };
}

}  // namespace

std::optional<std::string> why_no_kernel(const LayerDescription& layer, const std::string& layout) {
  return needs_onednn(layer) ? why_no_onednn_kernel(layer, layout) : std::nullopt;
}

std::vector<std::string> timeable_layouts(const CpuInfo& cpu, const LayerDescription& layer) {
  std::vector<std::string> layouts = layouts_for(cpu, layer);
  std::erase_if(layouts, [&](const std::string& layout) { return why_no_kernel(layer, layout).has_value(); });
  return layouts;
}

LayerCall make_layer(const Context& context, const LayerDescription& layer, const std::string& layout, int threads) {
  if (const auto reason = why_no_kernel(layer, layout)) fail(ErrorKind::unavailable, "{}", *reason);
  const PlanOptions options{.threads = threads};
  if (layer.op == LayerKind::matmul) return matmul_layer(context, layer, layout, options);
  if (layer.op == LayerKind::attention) return attention_layer(context, layer, layout, options);
  return needs_onednn(layer) ? onednn_layer(layer, layout, threads) : sum_layer(context, layer, layout, options);
}

std::vector<std::string> kernel_makers(const LayerDescription& layer) {
  if (layer.op == LayerKind::attention) return {"tftune", onednn_name()};
  return {needs_onednn(layer) ? onednn_name() : "tftune"};
}

Work layer_work(const LayerDescription& layer) {
  const double outputs = element_count(output_dims(layer));
  const double terms = layer.op == LayerKind::attention ? 2 * layer.dims[1] : layer.outputs > 0 ? fan_in(layer) : 0;
  return {.bytes = 4 * (element_count(input_dims(layer)) + outputs + parameter_count(layer, LayerParameter::weights) +
                        parameter_count(layer, LayerParameter::addend)),
          .flops = 2 * outputs * terms};
}

double layer_state_bytes(const LayerDescription& layer) {
  const double scores = layer.op == LayerKind::attention ? layer.heads * layer.dims[1] * layer.dims[1] : 0;
  const double values = parameter_count(layer, LayerParameter::weights) +
                        parameter_count(layer, LayerParameter::addend) +
                        4 * parameter_count(layer, LayerParameter::bias) + scores;
  // A copy for each layout, the blocked one included, and the plain one from which it is made.
  return 4 * values * (plain_layouts(layer.dims.size()).size() + 2);
}

}  // namespace tftune
