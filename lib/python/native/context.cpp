#include "tftune/context.hpp"

#include "python/native/bindings.hpp"

namespace tftune::python {
namespace {

Context make_context(const std::optional<std::filesystem::path>& profile, const std::optional<std::string>& text,
                     bool use_profile, bool strict, int threads, nb::handle warning_class) {
  const auto warn = [warning_class](const std::string& message) {
    const nb::gil_scoped_acquire gil;
    // Level 1 is the package's method, and 2 its caller.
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
      .def_prop_ro("source", [](const Choice& choice) { return to_string(choice.source); });
  nb::class_<GpuInfo>(module, "Gpu")
      .def_ro("index", &GpuInfo::index)
      .def_ro("name", &GpuInfo::name)
      .def_ro("software", &GpuInfo::software);
  nb::class_<Context>(module, "Context")
      .def_static("make", make_context, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("threads", &Context::threads)
      .def("gpus", &Context::gpus, released)
      .def("summary", &Context::summary, released)
      .def("choose", choose_config, released)
      .def("load_profile", &Context::load_profile, released)
      .def("plan_cache_statistics", cache_counts)
      .def("clear_plan_cache", &Context::clear_plan_cache, released);
}

}  // namespace tftune::python
