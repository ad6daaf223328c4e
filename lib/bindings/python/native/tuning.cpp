// Users' own kernels. The search runs without the GIL, and each callback takes it.

#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "tftune/tune.hpp"

namespace tftune::python {
namespace {

using Knobs = decltype(UserKernel::knobs);
using Callback = std::optional<nb::handle>;

/// Turns Python callables into a search's callbacks. This object and the callables must outlive the search.
class Callbacks {
 public:
  /// An Exception from `callable` fails one config. Anything else, such as KeyboardInterrupt, ends the search.
  template <class Result>
  std::function<Result(const Config&)> for_candidate(const Callback& callable) {
    if (!callable) return nullptr;
    return [this, function = *callable](const Config& config) { return call<Result>(function, true, config); };
  }

  /// Anything that `callable` raises ends the search.
  template <class Result, class... Arguments>
  std::function<Result(const Arguments&...)> trusted(const Callback& callable) {
    if (!callable) return nullptr;
    return
        [this, function = *callable](const Arguments&... values) { return call<Result>(function, false, values...); };
  }

  /// Runs the search, and raises what ended it.
  template <class Body>
  auto run(const Body& body) {
    try {
      return without_gil(body);
    } catch (const Cancelled&) {
      std::rethrow_exception(raised_);
    }
  }

 private:
  template <class Result, class... Arguments>
  Result call(nb::handle function, bool may_fail, const Arguments&... values) {
    const nb::gil_scoped_acquire gil;
    try {
      const nb::object result = function(nb::cast(values, nb::rv_policy::copy)...);
      if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
    } catch (const nb::python_error& error) {
      if (may_fail && error.matches(PyExc_Exception)) {
        throw std::runtime_error(nb::str("{}: {}").format(error.type().attr("__name__"), error.value()).c_str());
      }
      raised_ = std::current_exception();
      throw Cancelled();
    }
  }

  std::exception_ptr raised_;
};

/// A UserKernel as the package describes it: by its name, knobs, defaults, constraint, revision and attributes.
using KernelFields = std::tuple<std::string, Knobs, Config, Callback, int, decltype(UserKernel::attributes)>;

UserKernel kernel_of(const KernelFields& fields, Callbacks& callbacks) {
  const auto& [name, knobs, defaults, constraint, revision, attributes] = fields;
  return {name, knobs, defaults, callbacks.trusted<bool, Config, Shape>(constraint), revision, attributes};
}

TuneReport tune_kernel(const KernelFields& fields, const Shape& shape, const std::map<std::string, Callback>& given,
                       int64_t max_evaluations, double budget_seconds, uint64_t seed,
                       const std::optional<std::filesystem::path>& output, const std::string& device, int threads,
                       bool under_load, int jobs, bool cold, uintptr_t stream, bool fresh,
                       const std::string& source_hash) {
  Callbacks callbacks;
  const UserKernel kernel = kernel_of(fields, callbacks);
  const TuneRequest request{.shape = shape,
                            .measure = callbacks.for_candidate<double>(given.at("measure")),
                            .run = callbacks.for_candidate<void>(given.at("run")),
                            .check = callbacks.for_candidate<bool>(given.at("check")),
                            .max_evaluations = max_evaluations,
                            .budget_seconds = budget_seconds,
                            .seed = seed,
                            .output = output.value_or(""),
                            .device = device,
                            .threads = threads,
                            .on_evaluation = callbacks.trusted<void, Evaluation>(given.at("on_evaluation")),
                            .under_load = under_load,
                            .build = callbacks.for_candidate<void>(given.at("build")),
                            .setup = callbacks.for_candidate<void>(given.at("setup")),
                            .jobs = jobs,
                            .cache = cold ? CacheState::cold : CacheState::hot,
                            .stream = span_at(stream, 0).data(),
                            .fresh = fresh,
                            .source_hash = source_hash};
  return callbacks.run([&] { return tune(kernel, request); });
}

Choice look_up_kernel(const Context& context, const KernelFields& fields, const Shape& shape,
                      const std::string& device) {
  Callbacks callbacks;
  const UserKernel kernel = kernel_of(fields, callbacks);
  return callbacks.run([&] { return look_up(context, kernel, shape, device); });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::class_<Evaluation>(module, "Evaluation")
      .def_ro("config", &Evaluation::config)
      .def_ro("cost", &Evaluation::cost)
      .def_ro("reason", &Evaluation::reason)
      .def_prop_ro("failed", [](const Evaluation& evaluation) { return evaluation.fault != Fault::none; });
  nb::class_<TuneReport>(module, "TuneReport")
      .def_ro("best", &TuneReport::best)
      .def_ro("cost", &TuneReport::cost)
      .def_ro("default_cost", &TuneReport::default_cost)
      .def_ro("exhaustive", &TuneReport::exhaustive)
      .def_ro("timed", &TuneReport::timed)
      .def_ro("history", &TuneReport::history)
      .def_ro("disturbance", &TuneReport::disturbance)
      .def_ro("doubtful", &TuneReport::doubtful)
      .def_ro("remembered", &TuneReport::remembered)
      .def_ro("calls", &TuneReport::calls)
      .def_ro("building_seconds", &TuneReport::building_seconds)
      .def_ro("measuring_seconds", &TuneReport::measuring_seconds)
      .def_ro("warning", &TuneReport::warning)
      .def("to_t4", to_t4);
  module.def("tune", tune_kernel);
  module.def("look_up", look_up_kernel);
}

}  // namespace tftune::python
