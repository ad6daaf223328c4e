// Adam on a list of tensors, for Context.adam and for tftune.torch.
#include "tftune/adam.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "tftune/threads.hpp"

namespace tftune::python {
namespace {

/// The settings, the step, the precision, and the address and the bytes of each array of an AdamTypedUpdate.
using AdamEntry = std::tuple<AdamSettings, int64_t, std::string, std::vector<std::pair<uintptr_t, int64_t>>>;

/// All entries have the first one's settings, step and precision. Returns the norm.
double step_on_gpu(const Gpu& gpu, const std::vector<AdamTypedUpdate>& updates, const AdamStepOptions& options,
                   const Config& config) {
  std::vector<std::pair<GpuBuffer, std::span<std::byte>>> results;
  const auto uploaded = [&](const HostOutput& array, bool written = true) {
    GpuBuffer buffer(gpu, std::ssize(array.bytes));
    buffer.upload(array.bytes);
    if (written) results.emplace_back(buffer, array.bytes);
    return buffer;
  };
  std::vector<GpuAdamTensor> tensors;
  tensors.reserve(updates.size());
  for (const AdamTypedUpdate& one : updates) {
    tensors.push_back({uploaded(one.parameters), uploaded(one.gradients, false), uploaded(one.m), uploaded(one.v),
                       uploaded(one.max_v), uploaded(one.copy)});
  }
  std::array<float, 1> norm{};
  const GpuBuffer measured = options.max_norm > 0 ? uploaded(norm) : GpuBuffer();
  GpuCommands commands(gpu);
  const AdamTypedUpdate& first = updates.at(0);
  GpuAdamPlan(gpu, tensors, {.config = config}, first.precision)
      .record(commands, first.settings, first.step, options, measured);
  commands.run();
  for (const auto& [buffer, bytes] : results) buffer.download(bytes);
  return norm[0];
}

/// `threads` is the size of PyTorch's own team, or 0. Returns the norm.
double run_adam(const Context& context, const std::vector<AdamEntry>& entries, const AdamStepOptions& options,
                const std::string& device, const Config& config, int threads) {
  std::vector<AdamTypedUpdate> updates;
  updates.reserve(entries.size());
  for (const auto& [settings, step, precision, arrays] : entries) {
    const auto array = [&list = arrays](size_t place) { return span_at(list.at(place).first, list.at(place).second); };
    updates.push_back(
        {settings, step, parse_adam_precision(precision), array(0), array(1), array(2), array(3), array(4), array(5)});
  }
  if (device != "cpu") return step_on_gpu(Gpu(context, device), updates, options, config);
  const HostTeam team(threads);
  return adam_step(context, updates, options, {.config = config, .threads = threads}).gradient_norm;
}

}  // namespace

void bind_adam(nb::module_& module) {
  nb::class_<AdamSettings>(module, "AdamSettings").def(nb::init<double, double, double, double, double, bool, bool>());
  nb::class_<AdamStepOptions>(module, "AdamStepOptions").def(nb::init<double, bool, double, uint64_t, bool>());
  module.def("adam", run_adam, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tftune::python
