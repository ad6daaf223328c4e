#include "bindings/ggml/devices.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace tftune::ggml {
namespace {

using Supports = bool (*)(void* device, const Tensor* op);

/// In ggml_backend_device_i, with which a device starts.
constexpr size_t supports_op_slot = 9;

/// ggml's tables hold plain functions, so what these need is global. It is never destroyed.
struct DeviceFilter {
  std::function<bool(const Tensor&)> refuses;
  Supports original;
};
std::array<DeviceFilter*, 2> device_filters;

template <size_t index>
void filter_device(void* device, std::function<bool(const Tensor&)> refuses) {
  Supports& slot = static_cast<Supports*>(device)[supports_op_slot];
  device_filters[index] = new DeviceFilter{std::move(refuses), slot};
  slot = [](void* asked, const Tensor* op) {
    return !device_filters[index]->refuses(*op) && device_filters[index]->original(asked, op);
  };
}

}  // namespace

void filter_devices(const Host& host, std::function<bool(const Tensor& op)> cpu_refuses,
                    std::function<bool(const Tensor& op)> blas_refuses) {
  std::array<Supports, 64> probe;
  probe.fill([](void* /*device*/, const Tensor* /*op*/) { return false; });
  probe[supports_op_slot] = [](void* /*device*/, const Tensor* /*op*/) { return true; };
  if (!host.device_supports(probe.data(), nullptr)) throw std::runtime_error(host.unknown_abi());
  filter_device<0>(host.cpu_device, std::move(cpu_refuses));
  if (host.blas_device != nullptr) filter_device<1>(host.blas_device, std::move(blas_refuses));
}

/// Asks as llama.cpp does, with an empty buffer.
bool ggml_supports(const Host& host, const Tensor& op, Words buffer_type) {
  Tensor trial = op, w = *op.sources[0];
  trial.sources[0] = &w;
  w.buffer = host.new_buffer(buffer_type, 0);
  const bool supported = device_filters[0]->original(host.cpu_device, &trial);
  host.free_buffer(w.buffer);
  return supported;
}

}  // namespace tftune::ggml
