// The extension module tftune._native. It is private: the package checks the types of what it hands over.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <span>

namespace tftune::python {

namespace nb = nanobind;

void bind_adam(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_context(nb::module_& module);
void bind_products(nb::module_& module);
void bind_tensor_ops(nb::module_& module);
void bind_tuning(nb::module_& module);

/// Raises ValueError. `message` is for Python's str.format.
template <class... Values>
[[noreturn]] void refuse(const char* message, const Values&... values) {
  throw nb::value_error(nb::str(message).format(values...).c_str());
}

/// An address of 0 gives no bytes.
inline std::span<std::byte> span_at(uintptr_t address, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python gives addresses as numbers
  return {reinterpret_cast<std::byte*>(address), address != 0 ? static_cast<size_t>(bytes) : 0};
}

/// Other Python threads run meanwhile, so `body` must not touch a Python object.
template <class Body>
auto without_gil(const Body& body) {
  const nb::gil_scoped_release release;
  return body();
}

}  // namespace tftune::python
