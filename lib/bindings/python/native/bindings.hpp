// The extension module tftune._native. It is private: the package checks types and hands over NumPy views.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace tftune::python {

namespace nb = nanobind;

void bind_context(nb::module_& module);
void bind_products(nb::module_& module);
void bind_tensor_ops(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_tuning(nb::module_& module);

/// Other Python threads run meanwhile, so `body` must not touch a Python object.
template <class Body>
auto without_gil(const Body& body) {
  const nb::gil_scoped_release release;
  return body();
}

}  // namespace tftune::python
