// Vulkan's C++ bindings, and what the sources of this folder share. They are compiled as one unit, because the
// bindings take longer to parse than all the rest of the library's headers.
#pragma once

#define VK_NO_PROTOTYPES
#define VULKAN_HPP_ENABLE_DYNAMIC_LOADER_TOOL 0
#define VULKAN_HPP_NO_CONSTRUCTORS
#define VULKAN_HPP_NO_SETTERS
#define VULKAN_HPP_NO_SMART_HANDLE
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#include <atomic>
#include <chrono>
#include <mutex>
#include <vulkan/vulkan_raii.hpp>

#include "base/fail.hpp"
#include "vulkan/device.hpp"
#include "vulkan/lifetime.hpp"

namespace tftune::vulkan {

/// Runs `body`, and turns Vulkan's exceptions into an Error that says what failed: "cannot `what`".
template <class Body>
auto translated(std::string_view what, const Body& body) {
  claim_driver();
  try {
    return body();
  } catch (const vk::SystemError& error) {
    ErrorKind kind = ErrorKind::unavailable;
    switch (static_cast<vk::Result>(error.code().value())) {
      case vk::Result::eErrorOutOfHostMemory:
      case vk::Result::eErrorOutOfDeviceMemory:
      case vk::Result::eErrorTooManyObjects:
      case vk::Result::eErrorMemoryMapFailed: kind = ErrorKind::out_of_memory; break;
      case vk::Result::eErrorDeviceLost: kind = ErrorKind::device_lost; break;
      default: break;
    }
    fail(kind, "cannot {}: {}", what, error.what());
  }
}

/// The process's own instance, made at the first call that succeeds.
const vk::raii::Instance& shared_instance();

/// All but the index.
GpuInfo describe_gpu(const vk::raii::PhysicalDevice& gpu);

/// For a device of Vulkan 1.2 or later.
VulkanFeatures supported_features(const vk::raii::PhysicalDevice& gpu);

/// The widths of floats, in bits, for which a shader may ask for rounding to nearest. For Vulkan 1.2 or later.
std::vector<uint32_t> nearest_rounding_widths(const vk::raii::PhysicalDevice& gpu);

std::optional<uint32_t> compute_family(const vk::raii::PhysicalDevice& gpu);

/// What a device shares with its command lists.
struct Queue {
  /// As translated(). Once the device is lost, it throws that without calling the driver.
  template <class Body>
  auto guarded(std::string_view what, const Body& body) {
    if (lost) fail(ErrorKind::device_lost, "cannot {}: the device was lost earlier", what);
    try {
      return translated(what, body);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::device_lost) lost = true;
      throw;
    }
  }

  const vk::raii::Device& device;
  vk::raii::Queue handle;
  vk::raii::PipelineLayout pipeline_layout;
  uint32_t family;
  uint32_t timestamp_bits;
  double timestamp_period_ns;
  std::chrono::microseconds polling;  ///< How long a wait polls before it sleeps.
  std::mutex submitting{};
  std::atomic<bool> lost{false};
};

/// See Device::command_list. The queue must outlive the list.
std::unique_ptr<CommandList> make_command_list(Queue& queue, VkCommandBuffer imported);

}  // namespace tftune::vulkan
