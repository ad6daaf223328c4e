#include "machine/cuda.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tftune::cuda {
namespace {

constexpr int out_of_memory_status = 2;

/// As nvmlPciInfo_t.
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

bool nvml_starts() {
  try {
    call_nvml("nvmlInit_v2");
    return true;
  } catch (const Error&) {
    return false;
  }
}

struct Card {
  uint32_t device_id = 0;
  std::string driver_version;
};

/// A container may have CUDA without NVML. The id stays 0 if Linux does not show the card either.
Card card_by_files(const char* address) {
  Card card;
  std::ifstream(fmt::format("/sys/bus/pci/devices/{}/device", lower_case(address))) >> std::hex >> card.device_id;
  Dl_info library{};
  dladdr(driver_function("cuInit"), &library);
  std::error_code missing;
  const std::string file = std::filesystem::canonical(library.dli_fname, missing).filename();  // libcuda.so.VERSION
  card.driver_version = file.substr(std::min(file.size(), std::string_view("libcuda.so.").size()));
  return card;
}

Card card_at(const char* address) {
  try {
    void* card = nullptr;
    PciInfo pci{};
    char version[80]{};
    call_nvml("nvmlDeviceGetHandleByPciBusId_v2", address, &card);
    call_nvml("nvmlDeviceGetPciInfo_v3", card, &pci);
    call_nvml("nvmlSystemGetDriverVersion", version, unsigned{sizeof version});
    return {pci.device_and_vendor >> 16U, version};
  } catch (const Error&) {
    return card_by_files(address);
  }
}

GpuInfo gpu_at(int index) {
  const int device = device_at(index);
  char name[256]{};
  char address[32]{};
  size_t memory_bytes = 0;
  call("cuDeviceGetName", name, int{sizeof name}, device);
  call("cuDeviceGetPCIBusId", address, int{sizeof address}, device);
  call("cuDeviceTotalMem_v2", &memory_bytes, device);
  const Card card = card_at(address);
  return {.index = index,
          .name = name,
          .type = attribute(device, Attribute::integrated) != 0 ? "integrated" : "discrete",
          .vendor_id = vendor_id,
          .device_id = card.device_id,
          .driver = "NVIDIA " + card.driver_version,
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
    const bool nvml = nvml_starts();
    std::vector<GpuInfo> gpus(count);
    for (int index = 0; index < count; ++index) gpus[index] = gpu_at(index);
    if (nvml) call_nvml("nvmlShutdown");
    return gpus;
  }();
  return detected;
}

}  // namespace tftune::cuda
