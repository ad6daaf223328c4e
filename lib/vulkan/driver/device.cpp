// A logical device, the library's own or an application's, with its memory and its pipelines.
#include <algorithm>
#include <bit>
#include <map>

#include "base/text.hpp"
#include "vulkan/driver/api.hpp"
#include "vulkan/rounding.hpp"
#include "vulkan/shaders.hpp"

namespace tftune::vulkan {
namespace {

/// Gives the bindings' functions for a handle that the application owns, and never destroys it.
template <class Handle>
struct Borrowed : Handle {
  using Handle::Handle;
  ~Borrowed() { this->release(); }
};

struct ImportedHandles {
  explicit ImportedHandles(const VulkanDevice& given)
      : loader(given.get_instance_proc_addr),
        instance(loader, given.instance),
        gpu(instance, given.physical_device),
        device(gpu, given.device) {}

  vk::raii::Context loader;
  Borrowed<vk::raii::Instance> instance;
  vk::raii::PhysicalDevice gpu;
  Borrowed<vk::raii::Device> device;
};

struct Allocation : Memory {
  vk::raii::DeviceMemory memory{nullptr};
  vk::raii::Buffer buffer{nullptr};
};

vk::raii::PipelineLayout create_pipeline_layout(const vk::raii::Device& device) {
  const vk::PushConstantRange push{.stageFlags = vk::ShaderStageFlagBits::eCompute, .size = push_constant_bytes};
  return {device, {.pushConstantRangeCount = 1, .pPushConstantRanges = &push}};
}

class OpenDevice final : public Device {
 public:
  OpenDevice(const vk::raii::PhysicalDevice& gpu, std::shared_ptr<const vk::raii::Device> device, GpuInfo info,
             const VulkanFeatures& features, uint32_t family, uint32_t queue_index)
      : device_(std::move(device)),
        info_(std::move(info)),
        features_(features),
        memory_(gpu.getMemoryProperties()),
        max_groups_x_(gpu.getProperties().limits.maxComputeWorkGroupCount[0]),
        nearest_widths_(nearest_rounding_widths(gpu)),
        queue_{.device = *device_,
               .handle = device_->getQueue(family, queue_index),
               .pipeline_layout = create_pipeline_layout(*device_),
               .family = family,
               .timestamp_bits = gpu.getQueueFamilyProperties().at(family).timestampValidBits,
               .timestamp_period_ns = gpu.getProperties().limits.timestampPeriod,
               // Waking a thread takes longer than a short list does. Polling would slow a software device.
               .polling = std::chrono::microseconds(info_.software ? 0 : 1000)} {
    info_.float64 = features.float64;
    info_.int64 = features.int64;
    watch_for_exit();
  }

  const GpuInfo& info() const override { return info_; }
  const VulkanFeatures& features() const override { return features_; }
  int64_t max_groups_x() const override { return max_groups_x_; }
  bool rounds_to_nearest(uint32_t bits) const override { return std::ranges::count(nearest_widths_, bits) > 0; }

  std::shared_ptr<const Memory> allocate(int64_t bytes, MemoryKind kind) override {
    auto allocation = create_allocation(bytes, kind);
    allocation->device = shared_from_this();
    return allocation;
  }

  std::shared_ptr<const Memory> import(const VulkanBuffer& range) override {
    claim_driver();
    auto memory = std::make_shared<Memory>();
    memory->device = shared_from_this();
    memory->range = range;
    memory->address = device_->getBufferAddress({.buffer = range.buffer}) + range.offset;
    return memory;
  }

  VkPipeline pipeline(const std::string& shader, const std::vector<uint32_t>& constants) override {
    claim_driver();
    const std::scoped_lock lock(pipelines_mutex_);
    auto key = std::pair(shader, constants);
    auto found = pipelines_.find(key);
    if (found == pipelines_.end()) {
      auto made = queue_.guarded("compile the shader " + shader, [&] { return create_pipeline(shader, constants); });
      found = pipelines_.emplace(std::move(key), std::move(made)).first;
    }
    return *found->second;
  }

  std::unique_ptr<CommandList> command_list(VkCommandBuffer imported) override {
    return make_command_list(queue_, imported);
  }

  void with_staging(int64_t bytes, const std::function<void(const Memory&, CommandList&)>& body) override {
    claim_driver();
    const std::scoped_lock lock(staging_mutex_);
    if (!staging_list_) staging_list_ = make_command_list(queue_, VK_NULL_HANDLE);
    staging_list_->reset();
    if (!staging_ || staging_->range.bytes < bytes) {
      staging_ = create_allocation(std::bit_ceil<uint64_t>(bytes), MemoryKind::staging);
    }
    body(*staging_, *staging_list_);
  }

 private:
  /// Vulkan lists the types so that the first with the wanted properties is the fastest.
  uint32_t memory_type(uint32_t allowed, MemoryKind kind) const {
    using Property = vk::MemoryPropertyFlagBits;
    const vk::MemoryPropertyFlags mapped = Property::eHostVisible | Property::eHostCoherent;
    const bool staging = kind == MemoryKind::staging;
    for (const vk::MemoryPropertyFlags wanted : {staging ? mapped | Property::eHostCached : Property::eDeviceLocal,
                                                 staging ? mapped : vk::MemoryPropertyFlags()}) {
      for (uint32_t type = 0; type < memory_.memoryTypeCount; ++type) {
        if ((allowed >> type & 1) != 0 && (memory_.memoryTypes[type].propertyFlags & wanted) == wanted) return type;
      }
    }
    fail(ErrorKind::unavailable, "{} has no memory that suits a buffer", info_.name);
  }

  std::shared_ptr<Allocation> create_allocation(int64_t bytes, MemoryKind kind) {
    const std::string what = fmt::format("allocate {} on {}", format_bytes(bytes), info_.name);
    if (bytes > info_.max_allocation_bytes) {
      fail(ErrorKind::out_of_memory, "cannot {}: {} bytes is past its largest allocation, {} bytes", what, bytes,
           info_.max_allocation_bytes);
    }
    return queue_.guarded(what, [&] {
      using Usage = vk::BufferUsageFlagBits;
      auto made = make_driver_object<Allocation>();
      made->buffer = device_->createBuffer(
          {.size = static_cast<uint64_t>(bytes),
           .usage = Usage::eStorageBuffer | Usage::eShaderDeviceAddress | Usage::eTransferSrc | Usage::eTransferDst});
      const vk::MemoryRequirements needs = made->buffer.getMemoryRequirements();
      const vk::MemoryAllocateFlagsInfo flags{.flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
      made->memory = device_->allocateMemory(
          {.pNext = &flags, .allocationSize = needs.size, .memoryTypeIndex = memory_type(needs.memoryTypeBits, kind)});
      made->buffer.bindMemory(*made->memory, 0);
      made->range = {.buffer = *made->buffer, .bytes = bytes};
      made->address = device_->getBufferAddress({.buffer = *made->buffer});
      if (kind == MemoryKind::staging) made->mapped = static_cast<std::byte*>(made->memory.mapMemory(0, VK_WHOLE_SIZE));
      return made;
    });
  }

  vk::raii::Pipeline create_pipeline(const std::string& name, const std::vector<uint32_t>& constants) {
    auto module = modules_.find(name);
    if (module == modules_.end()) {
      const std::span<const Shader> shaders = embedded_shaders();
      const auto shader = std::ranges::find(shaders, name, &Shader::name);
      if (shader == shaders.end()) reject("this build has no shader '{}'", name);
      const std::vector<uint32_t> words = rounding_to_nearest(shader->code, nearest_widths_);
      const vk::ShaderModuleCreateInfo code{.codeSize = 4 * words.size(), .pCode = words.data()};
      module = modules_.emplace(name, device_->createShaderModule(code)).first;
    }
    const auto count = static_cast<uint32_t>(constants.size());
    std::vector<vk::SpecializationMapEntry> entries(count);
    for (uint32_t id = 0; id < count; ++id)
      entries[id] = vk::SpecializationMapEntry{.constantID = id, .offset = 4 * id, .size = 4};
    const vk::SpecializationInfo specialization{
        .mapEntryCount = count, .pMapEntries = entries.data(), .dataSize = 4 * count, .pData = constants.data()};
    return device_->createComputePipeline(nullptr, {.stage = {.stage = vk::ShaderStageFlagBits::eCompute,
                                                              .module = *module->second,
                                                              .pName = "main",
                                                              .pSpecializationInfo = &specialization},
                                                    .layout = *queue_.pipeline_layout});
  }

  std::shared_ptr<const vk::raii::Device> device_;
  GpuInfo info_;
  VulkanFeatures features_;
  vk::PhysicalDeviceMemoryProperties memory_;
  int64_t max_groups_x_;
  std::vector<uint32_t> nearest_widths_;
  Queue queue_;

  std::mutex pipelines_mutex_;
  std::map<std::string, vk::raii::ShaderModule> modules_;
  std::map<std::pair<std::string, std::vector<uint32_t>>, vk::raii::Pipeline> pipelines_;

  std::mutex staging_mutex_;
  std::shared_ptr<Allocation> staging_;  ///< Its `device` is null, or the two would keep each other alive.
  std::unique_ptr<CommandList> staging_list_;
};

bool same_model(const GpuInfo& one, const GpuInfo& other) {
  return one.vendor_id == other.vendor_id && one.device_id == other.device_id;
}

}  // namespace

std::shared_ptr<Device> open_device(const GpuInfo& gpu) {
  return translated("open " + gpu.name, [&] {
    const std::vector<vk::raii::PhysicalDevice> all = shared_instance().enumeratePhysicalDevices();
    const bool listed = gpu.index >= 0 && gpu.index < std::ssize(all);
    GpuInfo info = listed ? describe_gpu(all[gpu.index]) : GpuInfo{};
    // A Machine that was filled in by hand may name any device.
    if (!listed || !same_model(info, gpu) || !info.unusable.empty()) {
      fail(ErrorKind::unavailable, "{} is not this machine's gpu:{}", gpu.name, gpu.index);
    }
    info.index = gpu.index;
    const vk::raii::PhysicalDevice& physical = all[gpu.index];
    const VulkanFeatures features = supported_features(physical);
    const float priority = 1;
    const vk::DeviceQueueCreateInfo queue{
        .queueFamilyIndex = compute_family(physical).value_or(0), .queueCount = 1, .pQueuePriorities = &priority};
    vk::PhysicalDeviceVulkan11Features since_1_1{.storageBuffer16BitAccess = features.storage_16bit};
    const vk::PhysicalDeviceVulkan12Features since_1_2{
        .pNext = &since_1_1, .storageBuffer8BitAccess = features.storage_8bit, .bufferDeviceAddress = VK_TRUE};
    const vk::PhysicalDeviceFeatures core{.shaderFloat64 = features.float64, .shaderInt64 = features.int64};
    auto device = std::make_shared<vk::raii::Device>(physical.createDevice(
        {.pNext = &since_1_2, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue, .pEnabledFeatures = &core}));
    return make_driver_object<OpenDevice>(physical, std::move(device), info, features, queue.queueFamilyIndex, 0);
  });
}

std::shared_ptr<Device> wrap_device(const VulkanDevice& handles, std::span<const GpuInfo> known) {
  return translated("import a device", [&] {
    const auto imported = std::make_shared<ImportedHandles>(handles);
    GpuInfo info = describe_gpu(imported->gpu);
    if (!info.unusable.empty()) fail(ErrorKind::unavailable, "{} is not usable: {}", info.name, info.unusable);
    const auto families = imported->gpu.getQueueFamilyProperties();
    if (handles.queue_family >= families.size() || handles.queue_index >= families[handles.queue_family].queueCount ||
        !(families[handles.queue_family].queueFlags & vk::QueueFlagBits::eCompute)) {
      reject("import_device: {} has no compute queue {} in family {}", info.name, handles.queue_index,
             handles.queue_family);
    }
    const auto model = std::ranges::find_if(known, [&](const GpuInfo& gpu) { return same_model(gpu, info); });
    if (model == known.end()) fail(ErrorKind::unavailable, "{} is not among the context's devices", info.name);
    info.index = model->index;
    return make_driver_object<OpenDevice>(imported->gpu,
                                          std::shared_ptr<const vk::raii::Device>(imported, &imported->device), info,
                                          handles.features, handles.queue_family, handles.queue_index);
  });
}

}  // namespace tftune::vulkan
