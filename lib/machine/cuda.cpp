#include "machine/cuda.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"

namespace tftune::cuda {
namespace {

constexpr int out_of_memory_status = 2;

/// The layout of nvmlPciInfo_t.
struct PciInfo {
  char short_address[16];
  uint32_t domain, bus, device;
  uint32_t device_and_vendor;
  uint32_t subsystem;
  char address[32];
};

void* open_driver_library(const char* name) {
  void* const library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(ErrorKind::unavailable, "no NVIDIA driver: {}", dlerror());
  return library;
}

void* function_in(void* library, const char* name) {
  void* const function = dlsym(library, name);
  if (function == nullptr) fail(ErrorKind::unavailable, "the NVIDIA driver is too old to have {}", name);
  return function;
}

/// CUDA tells neither a card's PCI ids nor the driver's version. NVML, which comes with the driver, tells both.
template <class... Arguments>
void call_nvml(const char* function, Arguments... arguments) {
  static void* const library = open_driver_library("libnvidia-ml.so.1");
  if (const int status = reinterpret_cast<int (*)(Arguments...)>(function_in(library, function))(arguments...))
    fail(ErrorKind::unavailable, "{} failed with NVML's error {}", function, status);
}

GpuInfo gpu_at(int index) {
  const int device = device_at(index);
  char name[256]{};
  char address[32]{};
  char version[80]{};
  size_t memory_bytes = 0;
  call("cuDeviceGetName", name, int{sizeof name}, device);
  call("cuDeviceGetPCIBusId", address, int{sizeof address}, device);
  call("cuDeviceTotalMem_v2", &memory_bytes, device);
  void* card = nullptr;
  PciInfo pci{};
  call_nvml("nvmlDeviceGetHandleByPciBusId_v2", address, &card);
  call_nvml("nvmlDeviceGetPciInfo_v3", card, &pci);
  call_nvml("nvmlSystemGetDriverVersion", version, unsigned{sizeof version});
  return {.index = index,
          .name = name,
          .type = attribute(device, Attribute::integrated) != 0 ? "integrated" : "discrete",
          .vendor_id = pci.device_and_vendor & 0xFFFFU,
          .device_id = pci.device_and_vendor >> 16U,
          .driver = fmt::format("NVIDIA {}", static_cast<const char*>(version)),
          .memory_bytes = static_cast<int64_t>(memory_bytes),
          .compute_units = attribute(device, Attribute::multiprocessors)};
}

}  // namespace

void* driver_function(const char* name) {
  static void* const library = open_driver_library("libcuda.so.1");
  return function_in(library, name);
}

void check(int status, const char* function) {
  if (status == 0) return;
  const char* text = nullptr;
  status_of("cuGetErrorString", status, &text);
  fail(status == out_of_memory_status ? ErrorKind::out_of_memory : ErrorKind::unavailable,
       "{} failed with CUDA's error {}: {}", function, status, text != nullptr ? text : "unknown");
}

int device_at(int index) {
  int device = 0;
  call("cuInit", 0U);
  call("cuDeviceGet", &device, index);
  return device;
}

int attribute(int device, Attribute which) {
  int value = 0;
  call("cuDeviceGetAttribute", &value, which, device);
  return value;
}

std::vector<GpuInfo> detect_gpus() {
  // CUDA fixes a process's devices when it starts, and starting NVML can take a second.
  static const std::vector<GpuInfo> detected = [] {
    int count = 0;
    call("cuInit", 0U);
    call("cuDeviceGetCount", &count);
    call_nvml("nvmlInit_v2");
    std::vector<GpuInfo> gpus(count);
    for (int index = 0; index < count; ++index) gpus[index] = gpu_at(index);
    call_nvml("nvmlShutdown");
    return gpus;
  }();
  return detected;
}

}  // namespace tftune::cuda
