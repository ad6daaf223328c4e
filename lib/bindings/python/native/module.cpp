#include "bindings.hpp"
#include "tftune/context.hpp"
#include "tftune/error.hpp"

namespace tftune::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* device_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* const type = error.kind() == ErrorKind::invalid_input   ? PyExc_ValueError
                           : error.kind() == ErrorKind::out_of_memory ? PyExc_MemoryError
                           : error.kind() == ErrorKind::system        ? PyExc_OSError
                                                                      : static_cast<PyObject*>(device_error);
    PyErr_Format(type, "%s", error.what());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  const nb::object device_error = nb::steal(PyErr_NewExceptionWithDoc(
      "tftune.DeviceError", "A GPU is missing, lacks a feature or stopped working.", PyExc_RuntimeError, nullptr));
  module.attr("DeviceError") = device_error;
  nb::register_exception_translator(translate_error, device_error.ptr());
  // Objects that a program still holds when it ends are no fault of the module's.
  nb::set_leak_warnings(false);

  module.def("version", version);
  module.def("usual_profile_path", usual_profile_path);
  bind_context(module);
  bind_products(module);
  bind_attention(module);
  bind_tensor_ops(module);
  bind_adam(module);
  bind_tuning(module);
}

}  // namespace tftune::python
