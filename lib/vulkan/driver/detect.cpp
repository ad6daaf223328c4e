// Reads what the drivers tell of their devices.
#include <algorithm>

#include "vulkan/driver/api.hpp"

namespace tftune::vulkan {
namespace {

std::string type_name(vk::PhysicalDeviceType type) {
  switch (type) {
    case vk::PhysicalDeviceType::eDiscreteGpu: return "discrete";
    case vk::PhysicalDeviceType::eIntegratedGpu: return "integrated";
    case vk::PhysicalDeviceType::eVirtualGpu: return "virtual";
    case vk::PhysicalDeviceType::eCpu: return "cpu";
    default: return "other";
  }
}

template <class Properties>
Properties properties_of(const vk::raii::PhysicalDevice& gpu) {
  return gpu.getProperties2<vk::PhysicalDeviceProperties2, Properties>().template get<Properties>();
}

/// What only extensions tell.
void add_extensions(const vk::raii::PhysicalDevice& gpu, GpuInfo& info) {
  const std::vector<vk::ExtensionProperties> extensions = gpu.enumerateDeviceExtensionProperties();
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(extensions, [&](const auto& one) { return name == one.extensionName.data(); });
  };
  info.matrix_units = has("VK_KHR_cooperative_matrix") || has("VK_NV_cooperative_matrix");
  if (has("VK_NV_shader_sm_builtins")) {
    info.compute_units = properties_of<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>(gpu).shaderSMCount;
  } else if (has("VK_AMD_shader_core_properties2")) {
    info.compute_units = properties_of<vk::PhysicalDeviceShaderCoreProperties2AMD>(gpu).activeComputeUnitCount;
  }
  if (has("VK_KHR_maintenance4")) {
    const uint64_t largest = properties_of<vk::PhysicalDeviceMaintenance4Properties>(gpu).maxBufferSize;
    info.max_allocation_bytes = std::min<uint64_t>(info.max_allocation_bytes, largest);
  }
}

}  // namespace

VulkanFeatures supported_features(const vk::raii::PhysicalDevice& gpu) {
  const auto chain = gpu.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                                      vk::PhysicalDeviceVulkan12Features>();
  const auto& core = chain.get<vk::PhysicalDeviceFeatures2>().features;
  const auto& since_1_2 = chain.get<vk::PhysicalDeviceVulkan12Features>();
  return {.buffer_device_address = since_1_2.bufferDeviceAddress != 0,
          .float64 = core.shaderFloat64 != 0,
          .int64 = core.shaderInt64 != 0,
          .storage_8bit = since_1_2.storageBuffer8BitAccess != 0,
          .storage_16bit = chain.get<vk::PhysicalDeviceVulkan11Features>().storageBuffer16BitAccess != 0};
}

std::vector<uint32_t> nearest_rounding_widths(const vk::raii::PhysicalDevice& gpu) {
  const auto controls = properties_of<vk::PhysicalDeviceVulkan12Properties>(gpu);
  std::vector<uint32_t> widths;
  // No shader computes with 16 bits, but a device may demand one mode for several widths.
  if (controls.shaderRoundingModeRTEFloat16 &&
      controls.roundingModeIndependence != vk::ShaderFloatControlsIndependence::eAll) {
    widths.push_back(16);
  }
  if (controls.shaderRoundingModeRTEFloat32) widths.push_back(32);
  if (controls.shaderRoundingModeRTEFloat64) widths.push_back(64);
  return widths;
}

std::optional<uint32_t> compute_family(const vk::raii::PhysicalDevice& gpu) {
  const std::vector<vk::QueueFamilyProperties> families = gpu.getQueueFamilyProperties();
  std::optional<uint32_t> found;
  for (uint32_t family = 0; family < families.size(); ++family) {
    if (!(families[family].queueFlags & vk::QueueFlagBits::eCompute)) continue;
    if (families[family].timestampValidBits != 0) return family;
    if (!found) found = family;
  }
  return found;
}

GpuInfo describe_gpu(const vk::raii::PhysicalDevice& gpu) {
  const vk::PhysicalDeviceProperties properties = gpu.getProperties();
  const vk::PhysicalDeviceLimits& limits = properties.limits;
  const uint32_t api = properties.apiVersion;
  GpuInfo info{.name = properties.deviceName.data(),
               .type = type_name(properties.deviceType),
               .software = properties.deviceType == vk::PhysicalDeviceType::eCpu,
               .vendor_id = properties.vendorID,
               .device_id = properties.deviceID,
               .driver = std::to_string(properties.driverVersion),
               .api_version = fmt::format("{}.{}.{}", VK_API_VERSION_MAJOR(api), VK_API_VERSION_MINOR(api),
                                          VK_API_VERSION_PATCH(api)),
               .max_workgroup_threads =
                   static_cast<int>(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])),
               .max_workgroups = std::ranges::min(limits.maxComputeWorkGroupCount),
               .shared_memory_bytes = static_cast<int>(limits.maxComputeSharedMemorySize)};
  const vk::PhysicalDeviceMemoryProperties memory = gpu.getMemoryProperties();
  for (const vk::MemoryHeap& heap : std::span(memory.memoryHeaps.data(), memory.memoryHeapCount)) {
    if (heap.flags & vk::MemoryHeapFlagBits::eDeviceLocal) {
      info.memory_bytes = std::max<int64_t>(info.memory_bytes, heap.size);
    }
  }
  if (api < VK_API_VERSION_1_2) {
    info.unusable = fmt::format("its driver has Vulkan {}, and 1.2 is needed", info.api_version);
    return info;
  }

  const auto driver = properties_of<vk::PhysicalDeviceVulkan12Properties>(gpu);
  info.driver = fmt::format("{} {}", driver.driverName.data(), driver.driverInfo.data());
  const auto since_1_1 = properties_of<vk::PhysicalDeviceVulkan11Properties>(gpu);
  info.subgroup_size = since_1_1.subgroupSize;
  info.max_allocation_bytes = std::min<uint64_t>(since_1_1.maxMemoryAllocationSize, info.memory_bytes);
  add_extensions(gpu, info);
  const VulkanFeatures features = supported_features(gpu);
  info.float64 = features.float64;
  info.int64 = features.int64;
  if (!features.buffer_device_address) info.unusable = "it lacks the feature bufferDeviceAddress";
  if (!compute_family(gpu)) info.unusable = "it has no compute queue";
  return info;
}

}  // namespace tftune::vulkan

std::vector<tftune::GpuInfo> tftune::detect_gpus() {
  return vulkan::translated("list the devices of any Vulkan driver", [] {
    std::vector<GpuInfo> gpus;
    for (const vk::raii::PhysicalDevice& gpu : vulkan::shared_instance().enumeratePhysicalDevices()) {
      gpus.push_back(vulkan::describe_gpu(gpu));
      gpus.back().index = static_cast<int>(gpus.size() - 1);
    }
    return gpus;
  });
}
