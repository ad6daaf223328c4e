// Runs plans on an application's own Vulkan device, buffers and command buffers. The application keeps owning them,
// and keeps them alive as long as anything made from them. This is the only header that needs Vulkan's.
#pragma once

#include <vulkan/vulkan_core.h>

#include "tftune/gpu.hpp"

#pragma GCC visibility push(default)
namespace tftune {

/// The device features that the application enabled. An op that needs any other feature throws ErrorKind::unavailable.
struct VulkanFeatures {
  bool buffer_device_address = false;  ///< bufferDeviceAddress, which every op needs.
  bool float64 = false;                ///< shaderFloat64
  bool int64 = false;                  ///< shaderInt64
  bool storage_8bit = false;           ///< storageBuffer8BitAccess
  bool storage_16bit = false;          ///< storageBuffer16BitAccess
};

struct VulkanDevice {
  PFN_vkGetInstanceProcAddr get_instance_proc_addr = nullptr;
  VkInstance instance = VK_NULL_HANDLE;  ///< Made for Vulkan 1.2 or later.
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  /// A compute queue. No other thread may use it during upload(), download(), submit() or GpuAdamPlan's constructor.
  uint32_t queue_family = 0;
  uint32_t queue_index = 0;
  VulkanFeatures features{};
};

struct VulkanBuffer {
  VkBuffer buffer = VK_NULL_HANDLE;
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// Plans on this Gpu take their configs from the context's profile, as on any other.
Gpu import_device(const Context& context, const VulkanDevice& device);

/// The buffer is bound to memory and has the usage SHADER_DEVICE_ADDRESS; for transfers also TRANSFER_SRC and _DST.
GpuBuffer import_buffer(const Gpu& gpu, const VulkanBuffer& range);

/// The VkBuffer and range behind a buffer, for the application's own commands.
VulkanBuffer export_buffer(const GpuBuffer& buffer);

/// Records into a command buffer that has begun and is outside a render pass, starting with a barrier against all
/// earlier commands. Plans change its compute pipeline and push constants. The application adds the barrier between
/// their writes (compute and transfer stages) and its own reads, submits, and keeps the list until the work is done.
GpuCommands import_command_buffer(const Gpu& gpu, VkCommandBuffer commands);

}  // namespace tftune
#pragma GCC visibility pop
