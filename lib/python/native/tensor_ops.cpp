// The ops on strided tensors. Each returns its output: the array that was given, or a new one.
#include "python/native/operand.hpp"
#include "tftune/binary.hpp"
#include "tftune/permute.hpp"

namespace tftune::python {
namespace {

using OptionalArray = std::optional<nb::handle>;

Operand output_for(const Operand& given, const std::vector<int64_t>& shape, const Operand& like) {
  return given.given() ? given : Operand::empty(shape, like);
}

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
  return without_gil([&] { return Plan(owner, description, {.config = config}); });
}

template <class CpuPlan, class GpuPlan, class Description, class... Inputs>
nb::object run_on(const Context& context, const std::string& device, const Description& description,
                  const Config& config, const Operand& out, const Operand& first, const Inputs&... rest) {
  if (device == "cpu") {
    const auto plan = cached_for<CpuPlan>(context, description, config);
    return run_on_cpu(plan, output_for(out, plan.shape(), first), first, rest...);
  }
  const Gpu gpu = without_gil([&] { return Gpu(context, device); });
  const auto plan = cached_for<GpuPlan>(gpu, description, config);
  return run_on_gpu(gpu, plan, output_for(out, plan.shape(), first), first, rest...);
}

nb::object run_binary(const Context& context, const std::string& function, nb::handle a_array, nb::handle b_array,
                      const OptionalArray& out_array, const std::string& device, const Config& config) {
  const Operand a(a_array), b(b_array), out(out_array.value_or(nb::none()));
  const BinaryDescription description{parse_binary_function(function), a.dtype(), a.layout(), b.layout(),
                                      out.layout_if_given()};
  return run_on<BinaryPlan, GpuBinaryPlan>(context, device, description, config, out, a, b);
}

nb::object run_permute(const Context& context, nb::handle in_array, const std::vector<int>& axes,
                       const OptionalArray& out_array, const std::string& device, const Config& config) {
  const Operand in(in_array), out(out_array.value_or(nb::none()));
  const PermuteDescription description{.element_bytes = in.element_bytes(), .in = in.layout(), .axes = axes};
  return run_on<PermutePlan, GpuPermutePlan>(context, device, description, config, out, in);
}

}  // namespace

void bind_tensor_ops(nb::module_& module) {
  module.def("binary", run_binary);
  module.def("permute", run_permute);
}

}  // namespace tftune::python
