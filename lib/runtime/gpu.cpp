// The two ways of getting a Gpu from a Context.
#include "base/fail.hpp"
#include "runtime/context.hpp"
#include "vulkan/device.hpp"

namespace tftune {

Gpu::Gpu(const Context& context, const std::string& device) : Gpu(context, devices_of(context).open(device)) {}

Gpu import_device(const Context& context, const VulkanDevice& device) {
  if (device.get_instance_proc_addr == nullptr || device.instance == VK_NULL_HANDLE ||
      device.physical_device == VK_NULL_HANDLE || device.device == VK_NULL_HANDLE) {
    reject("import_device: get_instance_proc_addr, instance, physical_device and device must all be set");
  }
  if (!device.features.buffer_device_address) {
    fail(ErrorKind::unavailable, "import_device: the device must have the feature bufferDeviceAddress enabled");
  }
  return {context, vulkan::wrap_device(device, context.gpus())};
}

}  // namespace tftune
