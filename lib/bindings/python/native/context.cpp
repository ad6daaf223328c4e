#include "tftune/context.hpp"

#include "bindings.hpp"
#include "tftune/layout.hpp"

namespace tftune::python {
namespace {

Context make_context(const std::optional<std::filesystem::path>& profile, const std::optional<std::string>& text,
                     bool use_profile, bool strict, int threads, nb::handle warning_class) {
  const auto warn = [warning_class](const std::string& message) {
    const nb::gil_scoped_acquire gil;
    // Stack level 2 attributes the warning to the caller of the package's method.
    if (PyErr_WarnFormat(warning_class.ptr(), 2, "%s", message.c_str()) != 0) throw nb::python_error();
  };
  return without_gil([&] {
    return Context({.profile = profile.value_or(""),
                    .profile_text = text,
                    .use_profile = use_profile,
                    .strict = strict,
                    .threads = threads,
                    .on_warning = warn});
  });
}

Choice choose_config(const Context& context, const std::string& op, const Shape& shape, const std::string& dtype,
                     const std::map<std::string, std::string>& attributes, const std::string& device, bool cold) {
  return context.choose({op, device, dtype, shape, attributes, 0, cold ? CacheState::cold : CacheState::hot});
}

LayoutChoice advise_layout(const Context& context, const std::string& op, const std::vector<int64_t>& dims,
                           int64_t outputs, int64_t kernel, int64_t stride, bool padded, int64_t groups, int64_t heads,
                           bool transpose_a, bool transpose_b, const std::string& function, const std::string& device,
                           bool allow_blocked) {
  return choose_layout(
      context,
      {parse_layer_kind(op), dims, outputs, kernel, stride, padded, groups, heads, transpose_a, transpose_b, function},
      {.device = device, .allow_blocked = allow_blocked});
}

std::map<std::string, int64_t> cache_counts(const Context& context) {
  const auto [entries, retained_bytes, hits, misses, evictions, clears] = context.plan_cache_statistics();
  return {{"entries", entries}, {"retained_bytes", retained_bytes}, {"hits", hits},
          {"misses", misses},   {"evictions", evictions},           {"clears", clears}};
}

}  // namespace

void bind_context(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Choice>(module, "Choice")
      .def_ro("config", &Choice::config)
      .def_ro("reason", &Choice::reason)
      .def_ro("unchecked", &Choice::unchecked)
      .def_prop_ro("stale",
                   [](const Choice& choice) -> nb::object {
                     if (choice.stale == Staleness::none) return nb::none();
                     return nb::str(choice.stale == Staleness::revision ? "revision" : "driver");
                   })
      .def_prop_ro("source", [](const Choice& choice) { return to_string(choice.source); });
  nb::class_<LayoutChoice>(module, "LayoutChoice", "Advice from Context.choose_layout.")
      .def_ro("layout", &LayoutChoice::layout)
      .def_ro("speeds", &LayoutChoice::speeds)
      .def_ro("kernels", &LayoutChoice::kernels)
      .def_ro("reason", &LayoutChoice::reason)
      .def_prop_ro("source", [](const LayoutChoice& choice) { return to_string(choice.source); })
      .def("__repr__", [](const LayoutChoice& choice) { return "<" + choice.layout + ": " + choice.reason + ">"; });
  nb::class_<GpuInfo>(module, "Gpu").def_ro("index", &GpuInfo::index).def_ro("name", &GpuInfo::name);
  nb::class_<Context>(module, "Context")
      .def_static("make", make_context, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("threads", &Context::threads)
      .def("gpus", &Context::gpus, released)
      .def("summary", &Context::summary, released)
      .def("choose", choose_config, released)
      .def("choose_layout", advise_layout, released)
      .def("load_profile", &Context::load_profile, released)
      .def("plan_cache_statistics", cache_counts)
      .def("clear_plan_cache", &Context::clear_plan_cache, released);
}

}  // namespace tftune::python
