// tftune.h: the ops on tensors, on the CPU.
#include <utility>

#include "boundary.hpp"

namespace tftune::c {
namespace {

TensorLayout layout_of(const tftune_layout& layout) { return {vector_of(layout.shape), vector_of(layout.strides)}; }

std::optional<TensorLayout> layout_of(const tftune_layout* layout) {
  return layout != nullptr ? std::optional(layout_of(*layout)) : std::nullopt;
}

DType data_type(const char* name) { return name != nullptr ? parse_dtype(name) : DType::f32; }
DType index_type(const char* name) { return name != nullptr ? parse_dtype(name) : DType::i64; }

template <class Plan, class... Arrays>
tftune_status run_plan(const tftune_plan* plan, const char* maker, Arrays... arrays) {
  return guarded([&] { plan_of<Plan>(plan, maker).run(span_of(arrays)...); });
}

}  // namespace

BinaryDescription description_of(const tftune_binary& binary) {
  return {parse_binary_function(binary.function != nullptr ? binary.function : "add"), data_type(binary.dtype),
          layout_of(binary.a), layout_of(binary.b), layout_of(binary.out)};
}

PermuteDescription description_of(const tftune_permute& permute) {
  PermuteDescription description{permute.element_bytes != 0 ? permute.element_bytes : 4, layout_of(permute.in)};
  for (const int64_t axis : vector_of(permute.axes)) {
    if (!std::in_range<int>(axis)) reject("permute: there is no axis " + std::to_string(axis));
    description.axes.push_back(static_cast<int>(axis));
  }
  return description;
}

#pragma GCC visibility push(default)
extern "C" {

tftune_status tftune_binary_create(const tftune_context* context, const tftune_binary* binary,
                                   const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    return BinaryPlan(context_of(context), description_of(required(binary, "binary")), options_of(options));
  });
}

tftune_status tftune_permute_create(const tftune_context* context, const tftune_permute* permute,
                                    const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    return PermutePlan(context_of(context), description_of(required(permute, "permute")), options_of(options));
  });
}

tftune_status tftune_gather_create(const tftune_context* context, const tftune_gather* gather,
                                   const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const tftune_gather& given = required(gather, "gather");
    return GatherPlan(context_of(context),
                      {.dtype = data_type(given.dtype),
                       .index_dtype = index_type(given.index_dtype),
                       .operand = layout_of(given.operand),
                       .indices = layout_of(given.indices),
                       .offset_dims = vector_of(given.offset_dims),
                       .collapsed_slice_dims = vector_of(given.collapsed_slice_dims),
                       .operand_batching_dims = vector_of(given.operand_batching_dims),
                       .start_indices_batching_dims = vector_of(given.start_indices_batching_dims),
                       .start_index_map = vector_of(given.start_index_map),
                       .index_vector_dim = given.index_vector_dim,
                       .slice_sizes = vector_of(given.slice_sizes),
                       .out = layout_of(given.out)},
                      options_of(options));
  });
}

tftune_status tftune_scatter_create(const tftune_context* context, const tftune_scatter* scatter,
                                    const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const tftune_scatter& given = required(scatter, "scatter");
    return ScatterPlan(context_of(context),
                       {.combiner = parse_combiner(given.combiner != nullptr ? given.combiner : "add"),
                        .dtype = data_type(given.dtype),
                        .index_dtype = index_type(given.index_dtype),
                        .operand = layout_of(given.operand),
                        .indices = layout_of(given.indices),
                        .updates = layout_of(given.updates),
                        .update_window_dims = vector_of(given.update_window_dims),
                        .inserted_window_dims = vector_of(given.inserted_window_dims),
                        .input_batching_dims = vector_of(given.input_batching_dims),
                        .scatter_indices_batching_dims = vector_of(given.scatter_indices_batching_dims),
                        .scatter_dims_to_operand_dims = vector_of(given.scatter_dims_to_operand_dims),
                        .index_vector_dim = given.index_vector_dim,
                        .clamp = given.clamp,
                        .out = layout_of(given.out)},
                       options_of(options));
  });
}

tftune_status tftune_dynamic_slice_create(const tftune_context* context, const tftune_dynamic_slice* slice,
                                          const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const auto& [dtype, index_dtype, operand, sizes, out] = required(slice, "slice");
    return DynamicSlicePlan(
        context_of(context),
        {data_type(dtype), index_type(index_dtype), layout_of(operand), vector_of(sizes), layout_of(out)},
        options_of(options));
  });
}

tftune_status tftune_dynamic_update_slice_create(const tftune_context* context,
                                                 const tftune_dynamic_update_slice* update,
                                                 const tftune_plan_options* options, tftune_plan** plan) {
  return created(plan, [&] {
    const auto& [dtype, index_dtype, operand, values, out] = required(update, "update");
    return DynamicUpdateSlicePlan(
        context_of(context),
        {data_type(dtype), index_type(index_dtype), layout_of(operand), layout_of(values), layout_of(out)},
        options_of(options));
  });
}

tftune_status tftune_binary_run(const tftune_plan* plan, tftune_const_bytes a, tftune_const_bytes b, tftune_bytes out) {
  return run_plan<BinaryPlan>(plan, "tftune_binary_create", a, b, out);
}

tftune_status tftune_permute_run(const tftune_plan* plan, tftune_const_bytes in, tftune_bytes out) {
  return run_plan<PermutePlan>(plan, "tftune_permute_create", in, out);
}

tftune_status tftune_gather_run(const tftune_plan* plan, tftune_const_bytes operand, tftune_const_bytes indices,
                                tftune_bytes out) {
  return run_plan<GatherPlan>(plan, "tftune_gather_create", operand, indices, out);
}

tftune_status tftune_scatter_run(const tftune_plan* plan, tftune_const_bytes operand, tftune_const_bytes indices,
                                 tftune_const_bytes updates, tftune_bytes out) {
  return run_plan<ScatterPlan>(plan, "tftune_scatter_create", operand, indices, updates, out);
}

tftune_status tftune_dynamic_slice_run(const tftune_plan* plan, tftune_const_bytes operand, tftune_const_bytes starts,
                                       tftune_bytes out) {
  return run_plan<DynamicSlicePlan>(plan, "tftune_dynamic_slice_create", operand, starts, out);
}

tftune_status tftune_dynamic_update_slice_run(const tftune_plan* plan, tftune_const_bytes operand,
                                              tftune_const_bytes update, tftune_const_bytes starts, tftune_bytes out) {
  return run_plan<DynamicUpdateSlicePlan>(plan, "tftune_dynamic_update_slice_create", operand, update, starts, out);
}

tftune_status tftune_plan_shape(const tftune_plan* plan, tftune_integers* shape) {
  const auto shape_in = [](const auto& held) -> tftune_integers {
    if constexpr (requires { held.shape(); }) {
      return {held.shape().data(), held.shape().size()};
    } else {
      reject("only the plans of binary, permute and gather derive a shape");
    }
  };
  return guarded([&] { required(shape, "shape") = std::visit(shape_in, required(plan, "plan").plan); });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace tftune::c
