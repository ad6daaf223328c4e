// The ops on strided tensors. Each returns its output: the array that was given, or a new one.
#include "operand.hpp"
#include "tftune/binary.hpp"
#include "tftune/indexing.hpp"
#include "tftune/permute.hpp"

namespace tftune::python {
namespace {

template <class Plan, class... Inputs>
nb::object run_on_cpu(const Plan& plan, const Operand& out, const Inputs&... inputs) {
  without_gil([&] { plan.run(inputs.bytes()..., out.bytes()); });
  return out.array();
}

template <class Plan, class... Inputs>
nb::object run_on_gpu(const Gpu& gpu, const Plan& plan, const Operand& out, const Inputs&... inputs) {
  without_gil([&] {
    const GpuBuffer result = out.result_buffer(gpu);
    GpuCommands commands(gpu);
    plan.record(commands, inputs.uploaded(gpu)..., result);
    commands.run();
    result.download(out.bytes());
  });
  return out.array();
}

template <class Plan, class Owner, class Description>
Plan cached_for(const Owner& owner, const Description& description, const Config& config) {
  return without_gil([&] { return Plan::cached(owner, description, {.config = config}); });
}

template <class CpuPlan, class GpuPlan, class Description, class... Inputs>
nb::object run_on(const Context& context, const std::string& device, const Description& description,
                  const Config& config, const Operand& out, const Operand& first, const Inputs&... rest) {
  if (device == "cpu") {
    const auto plan = cached_for<CpuPlan>(context, description, config);
    return run_on_cpu(plan, out.or_new(plan.shape(), first), first, rest...);
  }
  const Gpu gpu = without_gil([&] { return Gpu(context, device); });
  const auto plan = cached_for<GpuPlan>(gpu, description, config);
  return run_on_gpu(gpu, plan, out.or_new(plan.shape(), first), first, rest...);
}

nb::object run_binary(const Context& context, const std::string& function, nb::handle a_array, nb::handle b_array,
                      const OptionalArray& out_array, const std::string& device, const Config& config) {
  const Operand a(a_array), b(b_array), out(out_array);
  const BinaryDescription description{parse_binary_function(function), a.dtype(), a.layout(), b.layout(),
                                      out.layout_if_given()};
  return run_on<BinaryPlan, GpuBinaryPlan>(context, device, description, config, out, a, b);
}

nb::object run_permute(const Context& context, nb::handle in_array, const std::vector<int>& axes,
                       const OptionalArray& out_array, const std::string& device, const Config& config) {
  const Operand in(in_array), out(out_array);
  const PermuteDescription description{.element_bytes = in.element_bytes(), .in = in.layout(), .axes = axes};
  return run_on<PermutePlan, GpuPermutePlan>(context, device, description, config, out, in);
}

nb::object run_gather(const Context& context, nb::handle operand_array, nb::handle indices_array,
                      const Extents& offset_dims, const Extents& collapsed_slice_dims,
                      const Extents& operand_batching_dims, const Extents& start_indices_batching_dims,
                      const Extents& start_index_map, int64_t index_vector_dim, const Extents& slice_sizes,
                      const OptionalArray& out_array, const Config& config) {
  const Operand operand(operand_array), indices(indices_array), out(out_array);
  const GatherDescription description{.dtype = operand.dtype(),
                                      .index_dtype = indices.dtype(),
                                      .operand = operand.layout(),
                                      .indices = indices.layout(),
                                      .offset_dims = offset_dims,
                                      .collapsed_slice_dims = collapsed_slice_dims,
                                      .operand_batching_dims = operand_batching_dims,
                                      .start_indices_batching_dims = start_indices_batching_dims,
                                      .start_index_map = start_index_map,
                                      .index_vector_dim = index_vector_dim,
                                      .slice_sizes = slice_sizes,
                                      .out = out.layout_if_given()};
  const auto plan = cached_for<GatherPlan>(context, description, config);
  return run_on_cpu(plan, out.or_new(plan.shape(), operand), operand, indices);
}

nb::object run_scatter(const Context& context, nb::handle operand_array, nb::handle indices_array,
                       nb::handle updates_array, const Extents& update_window_dims, const Extents& inserted_window_dims,
                       const Extents& input_batching_dims, const Extents& scatter_indices_batching_dims,
                       const Extents& scatter_dims_to_operand_dims, int64_t index_vector_dim,
                       const std::string& combiner, bool clamp, const OptionalArray& out_array, const Config& config) {
  const Operand operand(operand_array), indices(indices_array), updates(updates_array);
  const Operand out = Operand(out_array).or_new(operand.shape(), operand);
  const ScatterDescription description{.combiner = parse_combiner(combiner),
                                       .dtype = operand.dtype(),
                                       .index_dtype = indices.dtype(),
                                       .operand = operand.layout(),
                                       .indices = indices.layout(),
                                       .updates = updates.layout(),
                                       .update_window_dims = update_window_dims,
                                       .inserted_window_dims = inserted_window_dims,
                                       .input_batching_dims = input_batching_dims,
                                       .scatter_indices_batching_dims = scatter_indices_batching_dims,
                                       .scatter_dims_to_operand_dims = scatter_dims_to_operand_dims,
                                       .index_vector_dim = index_vector_dim,
                                       .clamp = clamp,
                                       .out = out.layout()};
  return run_on_cpu(cached_for<ScatterPlan>(context, description, config), out, operand, indices, updates);
}

nb::object run_dynamic_slice(const Context& context, nb::handle operand_array, nb::handle starts_array,
                             const Extents& slice_sizes, const OptionalArray& out_array, const Config& config) {
  const Operand operand(operand_array), starts(starts_array), out(out_array);
  const DynamicSliceDescription description{.dtype = operand.dtype(),
                                            .index_dtype = starts.dtype(),
                                            .operand = operand.layout(),
                                            .slice_sizes = slice_sizes,
                                            .out = out.layout_if_given()};
  const auto plan = cached_for<DynamicSlicePlan>(context, description, config);
  return run_on_cpu(plan, out.or_new(slice_sizes, operand), operand, starts);
}

nb::object run_dynamic_update_slice(const Context& context, nb::handle operand_array, nb::handle update_array,
                                    nb::handle starts_array, const OptionalArray& out_array, const Config& config) {
  const Operand operand(operand_array), update(update_array), starts(starts_array);
  const Operand out = Operand(out_array).or_new(operand.shape(), operand);
  const DynamicUpdateSliceDescription description{.dtype = operand.dtype(),
                                                  .index_dtype = starts.dtype(),
                                                  .operand = operand.layout(),
                                                  .update = update.layout(),
                                                  .out = out.layout()};
  return run_on_cpu(cached_for<DynamicUpdateSlicePlan>(context, description, config), out, operand, update, starts);
}

}  // namespace

void bind_tensor_ops(nb::module_& module) {
  module.def("binary", run_binary);
  module.def("permute", run_permute);
  module.def("gather", run_gather);
  module.def("scatter", run_scatter);
  module.def("dynamic_slice", run_dynamic_slice);
  module.def("dynamic_update_slice", run_dynamic_update_slice);
}

}  // namespace tftune::python
