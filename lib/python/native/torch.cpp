// For tftune.torch, which has checked its tensors and passes their addresses: an export through DLPack would cost
// microseconds for each, and would count as a write to a weight. `threads` is the size of PyTorch's own team.
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/threads.hpp"
#include "ops/adam/schedule.hpp"
#include "python/native/bindings.hpp"
#include "tftune/gemm.hpp"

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

/// Threads step the tensors side by side, so none may be written twice.
void require_separate(std::vector<std::pair<uintptr_t, int64_t>> written) {
  std::ranges::sort(written);
  const auto reaches = [](const auto& one, const auto& next) {
    return one.first + one.second * sizeof(float) > next.first;
  };
  if (std::ranges::adjacent_find(written, reaches) != written.end()) {
    reject("adam: two parameters or moments share memory; list each parameter once");
  }
}

void step_tensors(const Context& context, const std::vector<AdamEntry>& entries, int threads) {
  std::vector<int64_t> sizes;
  std::vector<AdamTask> tasks;
  std::vector<std::pair<uintptr_t, int64_t>> written;
  for (const auto& [settings, step, size, parameters, gradients, m, v] : entries) {
    sizes.push_back(size);
    tasks.push_back({floats_at(parameters, size).data(), floats_at(gradients, size).data(), floats_at(m, size).data(),
                     floats_at(v, size).data(), adam_coefficients(settings, step)});
    if (size > 0) written.insert(written.end(), {{parameters, size}, {m, size}, {v, size}});
  }
  require_separate(std::move(written));
  const HostTeam team(threads);
  AdamSchedule(context, sizes, false, {.threads = threads}).run(tasks);
}

}  // namespace

void bind_torch(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> released;
  module.def("pack_weight", pack_weight, released);
  module.def("linear", run_linear, released);
  module.def("step_tensors", step_tensors, released);
}

}  // namespace tftune::python
