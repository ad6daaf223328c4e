// For tftune.torch, which has checked its tensors and passes their addresses: an export through DLPack would cost
// microseconds for each, and would count as a write to a weight. `threads` is the size of PyTorch's own team.
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "tftune/adam.hpp"
#include "tftune/gemm.hpp"
#include "tftune/threads.hpp"

namespace tftune::python {
namespace {

std::span<float> floats_at(uintptr_t address, int64_t count) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives addresses as numbers
  return {reinterpret_cast<float*>(address), address != 0 ? static_cast<size_t>(count) : 0};
}

MatrixForm weight_form(bool rows_are_outputs) { return rows_are_outputs ? MatrixForm::transposed : MatrixForm::plain; }

PackedMatrix pack_weight(const Context& context, uintptr_t weight, int64_t n, int64_t k, bool rows_are_outputs,
                         int threads) {
  const HostTeam team(threads);
  return {context, floats_at(weight, n * k), n, k, weight_form(rows_are_outputs)};
}

void run_linear(const Context& context, uintptr_t x, const std::variant<uintptr_t, const PackedMatrix*>& weight,
                uintptr_t bias, uintptr_t out, int64_t m, int64_t n, int64_t k, bool rows_are_outputs, int threads) {
  const HostTeam team(threads);
  const auto* packed = std::get_if<const PackedMatrix*>(&weight);
  const MatrixForm form = packed != nullptr ? MatrixForm::packed : weight_form(rows_are_outputs);
  const GemmPlan plan =
      GemmPlan::cached(context, {.m = m, .n = n, .k = k, .b = form}, {.threads = threads, .cache = CacheState::cold});
  const GemmScaling scaling{.bias = floats_at(bias, n)};
  if (packed != nullptr) return plan.run(floats_at(x, m * k), **packed, floats_at(out, m * n), scaling);
  plan.run(floats_at(x, m * k), floats_at(std::get<uintptr_t>(weight), n * k), floats_at(out, m * n), scaling);
}

/// The settings, the step, the size, and the addresses of parameters, gradients, m and v.
using AdamEntry = std::tuple<AdamSettings, int64_t, int64_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t>;

void step_tensors(const Context& context, const std::vector<AdamEntry>& entries, int threads) {
  std::vector<AdamUpdate> updates;
  updates.reserve(entries.size());
  for (const auto& [settings, step, size, p, g, m, v] : entries) {
    updates.push_back({settings, step, floats_at(p, size), floats_at(g, size), floats_at(m, size), floats_at(v, size)});
  }
  const HostTeam team(threads);
  adam_list(context, updates, {.threads = threads});
}

}  // namespace

void bind_torch(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> released;
  module.def("pack_weight", pack_weight, released);
  module.def("linear", run_linear, released);
  module.def("step_tensors", step_tensors, released);
}

}  // namespace tftune::python
