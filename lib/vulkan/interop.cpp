// Checks an application's Vulkan handles and wraps them.
#include "base/fail.hpp"
#include "vulkan/recorder.hpp"

namespace tftune {

GpuBuffer import_buffer(const Gpu& gpu, const VulkanBuffer& range) {
  if (range.buffer == VK_NULL_HANDLE) reject("import_buffer: the buffer is null");
  if (range.offset < 0 || range.bytes < 0) {
    reject("import_buffer: offset and size must be at least 0; got {} bytes at {}", range.bytes, range.offset);
  }
  return GpuBuffer(gpu.device().import(range));
}

VulkanBuffer export_buffer(const GpuBuffer& buffer) {
  if (!buffer.memory()) return {};
  const VulkanBuffer& whole = buffer.memory()->range;
  return {whole.buffer, whole.offset + buffer.offset(), buffer.bytes()};
}

GpuCommands import_command_buffer(const Gpu& gpu, VkCommandBuffer commands) {
  if (commands == VK_NULL_HANDLE) reject("import_command_buffer: the command buffer is null");
  vulkan::Device& device = gpu.device();
  return GpuCommands(std::make_unique<vulkan::Recorder>(device.shared_from_this(), device.command_list(commands)));
}

}  // namespace tftune
