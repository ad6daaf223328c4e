// The one exception type that the library throws. The library never prints and never exits.
#pragma once

#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tftune {

enum class ErrorKind {
  invalid_input,  ///< An argument, a config or a file's content is wrong.
  out_of_memory,  ///< Host or device memory is too small for the request.
  unavailable,    ///< The machine lacks what was asked for: a Vulkan loader, a GPU, a device feature.
  device_lost,    ///< The GPU stopped working. Everything made on it must be made again in a new Context.
  system,         ///< The operating system refused, as on a full disk.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace tftune
#pragma GCC visibility pop
