// NVIDIA's driver, opened at run time. Building and installing tftune needs nothing of CUDA.
#pragma once

#include "tftune/machine.hpp"

namespace tftune::cuda {

/// NVIDIA's, on the PCI bus.
constexpr uint32_t vendor_id = 0x10DE;

/// A function of libcuda. Throws ErrorKind::unavailable if there is no such library.
void* driver_function(const char* name);

/// Throws unless the status is 0, which is success.
void check(int status, const char* function);

/// Calls a function of the driver API. Nothing converts the arguments, so they must have the types that it declares.
template <class... Arguments>
int status_of(const char* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(driver_function(function))(arguments...);
}

template <class... Arguments>
void call(const char* function, Arguments... arguments) {
  check(status_of(function, arguments...), function);
}

/// The driver's handle of the device "cuda:INDEX".
int device_at(int index);

/// Values of CUdevice_attribute.
enum class Attribute : int { multiprocessors = 16, integrated = 18, l2_bytes = 38 };

int attribute(int device, Attribute which);

/// The devices that CUDA shows this process, with the names, ids and driver that Vulkan gives the same cards. The
/// limits of compute shaders are left at 0. Throws ErrorKind::unavailable, with the cause, if there is no driver.
std::vector<GpuInfo> detect_gpus();

}  // namespace tftune::cuda
