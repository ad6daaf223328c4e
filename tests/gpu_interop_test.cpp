// The library on an application's device. That is also the way in for faults: the test hands over an entry point
// whose functions fail on request.
#include <cstring>

#include "support/gpu.hpp"
#include "tftune/binary.hpp"
#include "tftune/permute.hpp"
#include "vulkan/device.hpp"

namespace tftune::test {
namespace {

#define VULKAN_CALL(name) reinterpret_cast<PFN_##name>(handles.get_instance_proc_addr(handles.instance, #name))

VKAPI_ATTR VkBool32 VKAPI_CALL note_message(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                                            const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  note_validation_message(data->pMessage);
  return VK_FALSE;
}

template <class Info>
Info vulkan_struct(VkStructureType type, void* next = nullptr) {
  Info info{};
  info.sType = type;
  info.pNext = next;
  return info;
}

/// Has a device with buffer addresses and no other feature. Like the library's, its instance is never destroyed.
struct Application {
  Application() {
    auto about = vulkan_struct<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    about.apiVersion = VK_API_VERSION_1_2;
    const char* const layer = "VK_LAYER_KHRONOS_validation";
    const char* const extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
    auto instance = vulkan_struct<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    instance.pApplicationInfo = &about;
    instance.enabledLayerCount = instance.enabledExtensionCount = under_validation() ? 1 : 0;
    instance.ppEnabledLayerNames = &layer;
    instance.ppEnabledExtensionNames = &extension;
    REQUIRE(VULKAN_CALL(vkCreateInstance)(&instance, nullptr, &handles.instance) == VK_SUCCESS);
    if (under_validation()) {
      auto info =
          vulkan_struct<VkDebugUtilsMessengerCreateInfoEXT>(VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
      info.messageSeverity =
          VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
      info.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
      info.pfnUserCallback = note_message;
      VULKAN_CALL(vkCreateDebugUtilsMessengerEXT)(handles.instance, &info, nullptr, &messenger);
    }
    uint32_t count = 64;
    std::vector<VkPhysicalDevice> all(count);
    VULKAN_CALL(vkEnumeratePhysicalDevices)(handles.instance, &count, all.data());
    handles.physical_device = all[test_gpu().info().index];

    const float priority = 1;
    auto queue = vulkan_struct<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    auto features =
        vulkan_struct<VkPhysicalDeviceVulkan12Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    features.bufferDeviceAddress = VK_TRUE;
    auto device = vulkan_struct<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features);
    device.queueCreateInfoCount = 1;
    device.pQueueCreateInfos = &queue;
    REQUIRE(VULKAN_CALL(vkCreateDevice)(handles.physical_device, &device, nullptr, &handles.device) == VK_SUCCESS);
  }

  /// Begins a command buffer of its own, lets `record` fill it, and runs it.
  void run(const std::function<void(VkCommandBuffer)>& record) const {
    const auto pool_info = vulkan_struct<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    auto wanted = vulkan_struct<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    VULKAN_CALL(vkCreateCommandPool)(handles.device, &pool_info, nullptr, &wanted.commandPool);
    wanted.commandBufferCount = 1;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    VULKAN_CALL(vkAllocateCommandBuffers)(handles.device, &wanted, &commands);
    const auto begin = vulkan_struct<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    VULKAN_CALL(vkBeginCommandBuffer)(commands, &begin);
    record(commands);
    VULKAN_CALL(vkEndCommandBuffer)(commands);
    VkQueue queue = VK_NULL_HANDLE;
    VULKAN_CALL(vkGetDeviceQueue)(handles.device, 0, 0, &queue);
    auto submit = vulkan_struct<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    submit.commandBufferCount = 1;
    submit.pCommandBuffers = &commands;
    CHECK(VULKAN_CALL(vkQueueSubmit)(queue, 1, &submit, VK_NULL_HANDLE) == VK_SUCCESS);
    VULKAN_CALL(vkQueueWaitIdle)(queue);
    VULKAN_CALL(vkDestroyCommandPool)(handles.device, wanted.commandPool, nullptr);
  }

  VulkanDevice handles{.get_instance_proc_addr = vulkan::open_loader(), .features = {.buffer_device_address = true}};
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
};

const Application& application() {
  static const Application made;
  return made;
}

Gpu application_gpu() { return import_device(test_gpu().context(), application().handles); }

/// A device function that returns `result` in place of running, unless that is VK_SUCCESS.
template <class Function>
struct Mistake;

template <class... Args>
struct Mistake<VkResult (*)(Args...)> {
  static VkResult call(Args... args) { return result == VK_SUCCESS ? real(args...) : result; }
  static PFN_vkVoidFunction wrap(PFN_vkVoidFunction function) {
    real = reinterpret_cast<decltype(real)>(function);
    return reinterpret_cast<PFN_vkVoidFunction>(call);
  }
  static inline VkResult (*real)(Args...) = nullptr;
  static inline VkResult result = VK_SUCCESS;
};

PFN_vkVoidFunction faulty_device_function(VkDevice device, const char* name) {
  const VulkanDevice& handles = application().handles;
  if (std::strcmp(name, "vkGetDeviceProcAddr") == 0)
    return reinterpret_cast<PFN_vkVoidFunction>(faulty_device_function);
  const PFN_vkVoidFunction real = VULKAN_CALL(vkGetDeviceProcAddr)(device, name);
  if (std::strcmp(name, "vkAllocateMemory") == 0) return Mistake<PFN_vkAllocateMemory>::wrap(real);
  return std::strcmp(name, "vkQueueSubmit") == 0 ? Mistake<PFN_vkQueueSubmit>::wrap(real) : real;
}

PFN_vkVoidFunction faulty_instance_function(VkInstance instance, const char* name) {
  if (std::strcmp(name, "vkGetInstanceProcAddr") == 0)
    return reinterpret_cast<PFN_vkVoidFunction>(faulty_instance_function);
  if (std::strcmp(name, "vkGetDeviceProcAddr") == 0)
    return reinterpret_cast<PFN_vkVoidFunction>(faulty_device_function);
  return application().handles.get_instance_proc_addr(instance, name);
}

Gpu faulty_gpu() {
  VulkanDevice handles = application().handles;
  handles.get_instance_proc_addr = faulty_instance_function;
  return import_device(test_gpu().context(), handles);
}

}  // namespace

TEST_SUITE("gpu_interop") {
  GPU_TEST_CASE("plans record into the application's command buffer, on its buffers, after its commands") {
    const VulkanDevice& handles = application().handles;
    const Gpu gpu = application_gpu();
    const GpuBuffer owner = uploaded(std::vector<int>(12, -1), gpu);
    const VkBuffer raw = export_buffer(owner).buffer;
    const GpuBuffer values = import_buffer(gpu, {raw, 16, 16});
    const GpuBinaryPlan square(gpu, {BinaryFunction::mul, DType::i32, {{4}}, {{4}}});
    application().run([&](VkCommandBuffer own) {
      VULKAN_CALL(vkCmdFillBuffer)(own, raw, 16, 16, 3);
      GpuCommands commands = import_command_buffer(gpu, own);
      square.record(commands, values, values, values);
      square.record(commands, owner.slice(16, 16), values, owner.slice(32, 16));
      CHECK_REJECTS(commands.submit(), "submitted and reset by its owner");
      commands.copy(values.slice(0, 4), owner.slice(0, 4));
    });
    CHECK(downloaded<int>(owner) == std::vector{9, -1, -1, -1, 9, 9, 9, 9, 81, 81, 81, 81});
  }

  GPU_TEST_CASE("the plan cache keeps nothing on a borrowed device") {
    const Gpu gpu = application_gpu();
    const int64_t entries = gpu.context().plan_cache_statistics().entries;
    CHECK(GpuBinaryPlan::cached(gpu, {.a = {{7}}, .b = {{7}}}).shape() == std::vector<int64_t>{7});
    CHECK(gpu.context().plan_cache_statistics().entries == entries);
  }

  GPU_TEST_CASE("a type whose feature was not enabled is an error that names it") {
    const Gpu gpu = application_gpu();
    const auto lacking = [](const std::function<void()>& call) { return error_of(call, ErrorKind::unavailable); };
    CHECK_HAS(lacking([&] { GpuBinaryPlan(gpu, {.dtype = DType::f64}).shape(); }),
              "f64 needs the Vulkan feature shaderFloat64");
    CHECK_HAS(lacking([&] { GpuBinaryPlan(gpu, {.dtype = DType::u64}).shape(); }), "shaderInt64");
    CHECK_HAS(lacking([&] { GpuPermutePlan(gpu, {.element_bytes = 1}).shape(); }), "storageBuffer8BitAccess");
    CHECK_HAS(lacking([&] { GpuPermutePlan(gpu, {.element_bytes = 2}).shape(); }), "storageBuffer16BitAccess");
  }

  GPU_TEST_CASE("permute moves 8-byte elements without 64-bit integers") {
    const Gpu gpu = application_gpu();
    const GpuBuffer in = uploaded(std::vector{0.1, 0.2, 0.3, 0.4, 0.5, 0.6}, gpu);
    const GpuBuffer out(gpu, in.bytes());
    run_on_gpu(
        [&](GpuCommands& commands) {
          GpuPermutePlan(gpu, {8, {{2, 3}}, {1, 0}}).record(commands, in, out);
        },
        gpu);
    CHECK(downloaded<double>(out) == std::vector{0.1, 0.4, 0.2, 0.5, 0.3, 0.6});
  }

  GPU_TEST_CASE("bad handles are refused with the cause") {
    const Context& context = test_gpu().context();
    CHECK_REJECTS(import_device(context, {}), "must all be set");
    VulkanDevice handles = application().handles;
    handles.queue_family = 99;
    CHECK_REJECTS(import_device(context, handles), "no compute queue 0 in family 99");
    handles.features = {};
    CHECK_HAS(error_of([&] { import_device(context, handles); }, ErrorKind::unavailable), "bufferDeviceAddress");
    CHECK_REJECTS(import_buffer(test_gpu(), {}), "is null");
    CHECK_REJECTS(import_command_buffer(test_gpu(), VK_NULL_HANDLE), "is null");
    GpuCommands commands(test_gpu());
    CHECK_REJECTS(GpuBinaryPlan(application_gpu(), {.a = {{0}}}).record(commands, {}, {}, {}), "different devices");
  }

  GPU_TEST_CASE("after memory runs out the device still works") {
    const Gpu gpu = faulty_gpu();
    Mistake<PFN_vkAllocateMemory>::result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    CHECK_HAS(error_of([&] { GpuBuffer(gpu, 4096).bytes(); }, ErrorKind::out_of_memory), "cannot allocate 4 KiB");
    Mistake<PFN_vkAllocateMemory>::result = VK_SUCCESS;
    CHECK(downloaded<int>(uploaded(std::vector{1, 2}, gpu)) == std::vector{1, 2});
  }

  GPU_TEST_CASE("a lost device fails every later call, and can be let go of") {
    const Gpu gpu = faulty_gpu();
    const GpuBuffer buffer = uploaded(std::vector{1}, gpu);
    GpuCommands commands(gpu);
    commands.fill(buffer, 2);
    Mistake<PFN_vkQueueSubmit>::result = VK_ERROR_DEVICE_LOST;
    CHECK_HAS(error_of([&] { commands.run(); }, ErrorKind::device_lost), "cannot submit");
    Mistake<PFN_vkQueueSubmit>::result = VK_SUCCESS;
    CHECK_HAS(error_of([&] { downloaded<int>(buffer); }, ErrorKind::device_lost), "lost earlier");
    CHECK_HAS(error_of([&] { GpuBuffer(gpu, 4).bytes(); }, ErrorKind::device_lost), "lost earlier");
  }
}

#undef VULKAN_CALL

}  // namespace tftune::test
