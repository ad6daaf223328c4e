// A program written against tftune 0.1.0. It uses all of vulkan.hpp on a device of its own, and must build and pass
// unchanged with every later release. It exits with 77 if there is no usable Vulkan device.
//
// Each struct is filled both by name and by position, so that a field that moves is noticed.
#include "tftune/vulkan.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include "tftune/binary.hpp"
#include "tftune/error.hpp"

#define CHECK(...) require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define VULKAN(name) reinterpret_cast<PFN_##name>(entry(instance, #name))

#ifdef __SANITIZE_ADDRESS__
// Mesa's software device loses some of its own memory.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp.so\n";
}
#endif

namespace {

namespace fs = std::filesystem;
namespace tf = tftune;
using Ints = std::vector<int32_t>;

void require(bool holds, const char* what, int line) {
  if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + what);
}

template <class Call>
bool throws(tf::ErrorKind kind, const Call& call) {
  try {
    call();
  } catch (const tf::Error& error) {
    return error.kind() == kind;
  }
  return false;
}

/// A temporary folder, which stands in for the user's own settings and caches.
struct Scratch {
  Scratch() {
    std::string name = fs::temp_directory_path() / "tftune-released-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    folder = name;
    for (const char* variable : {"XDG_CONFIG_HOME", "XDG_CACHE_HOME"}) setenv(variable, name.c_str(), 1);
    for (const char* variable : {"TFTUNE_PROFILE", "TFTUNE_RECORD"}) unsetenv(variable);
    setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  fs::path folder;
};

template <class Info>
Info vulkan_struct(VkStructureType type, void* next = nullptr) {
  Info info{};
  info.sType = type;
  info.pNext = next;
  return info;
}

/// The application's side: a device with buffer addresses and no other feature, a buffer and a command buffer.
struct Application {
  static constexpr int64_t buffer_bytes = 48;

  explicit Application(const tf::GpuInfo& wanted) {
    // The loader stays open, since drivers do not expect to be unloaded.
    void* const loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    CHECK(loader != nullptr);
    entry = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
    auto about = vulkan_struct<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    about.apiVersion = VK_API_VERSION_1_2;
    auto info = vulkan_struct<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    info.pApplicationInfo = &about;
    CHECK(VULKAN(vkCreateInstance)(&info, nullptr, &instance) == VK_SUCCESS);
    find_device(wanted);
    open_device();
    make_buffer();
    begin_commands();
  }

  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;

  ~Application() {
    VULKAN(vkDestroyCommandPool)(device, pool, nullptr);
    VULKAN(vkDestroyBuffer)(device, buffer, nullptr);
    VULKAN(vkFreeMemory)(device, memory, nullptr);
    VULKAN(vkDestroyDevice)(device, nullptr);
    VULKAN(vkDestroyInstance)(instance, nullptr);
  }

  void find_device(const tf::GpuInfo& wanted) {
    uint32_t count = 0;
    VULKAN(vkEnumeratePhysicalDevices)(instance, &count, nullptr);
    std::vector<VkPhysicalDevice> all(count);
    VULKAN(vkEnumeratePhysicalDevices)(instance, &count, all.data());
    const auto found = std::ranges::find_if(all, [&](VkPhysicalDevice candidate) {
      VkPhysicalDeviceProperties properties{};
      VULKAN(vkGetPhysicalDeviceProperties)(candidate, &properties);
      return properties.vendorID == wanted.vendor_id && properties.deviceID == wanted.device_id;
    });
    CHECK(found != all.end());
    physical = *found;

    VULKAN(vkGetPhysicalDeviceQueueFamilyProperties)(physical, &count, nullptr);
    std::vector<VkQueueFamilyProperties> families(count);
    VULKAN(vkGetPhysicalDeviceQueueFamilyProperties)(physical, &count, families.data());
    while ((families.at(family).queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++family;
  }

  void open_device() {
    const float priority = 1;
    auto queue = vulkan_struct<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    auto features =
        vulkan_struct<VkPhysicalDeviceVulkan12Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    features.bufferDeviceAddress = VK_TRUE;
    auto info = vulkan_struct<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features);
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    CHECK(VULKAN(vkCreateDevice)(physical, &info, nullptr, &device) == VK_SUCCESS);
  }

  void make_buffer() {
    auto info = vulkan_struct<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = buffer_bytes;
    info.usage =
        VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    CHECK(VULKAN(vkCreateBuffer)(device, &info, nullptr, &buffer) == VK_SUCCESS);
    VkMemoryRequirements needs{};
    VULKAN(vkGetBufferMemoryRequirements)(device, buffer, &needs);
    auto flags = vulkan_struct<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
    flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
    auto allocation = vulkan_struct<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags);
    allocation.allocationSize = needs.size;
    while ((needs.memoryTypeBits >> allocation.memoryTypeIndex & 1) == 0) ++allocation.memoryTypeIndex;
    CHECK(VULKAN(vkAllocateMemory)(device, &allocation, nullptr, &memory) == VK_SUCCESS);
    CHECK(VULKAN(vkBindBufferMemory)(device, buffer, memory, 0) == VK_SUCCESS);
  }

  void begin_commands() {
    auto info = vulkan_struct<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    info.queueFamilyIndex = family;
    CHECK(VULKAN(vkCreateCommandPool)(device, &info, nullptr, &pool) == VK_SUCCESS);
    auto wanted = vulkan_struct<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    wanted.commandPool = pool;
    wanted.commandBufferCount = 1;
    CHECK(VULKAN(vkAllocateCommandBuffers)(device, &wanted, &commands) == VK_SUCCESS);
    const auto begin = vulkan_struct<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    CHECK(VULKAN(vkBeginCommandBuffer)(commands, &begin) == VK_SUCCESS);
  }

  void record_fill(const tf::VulkanBuffer& range, uint32_t word) const {
    VULKAN(vkCmdFillBuffer)(commands, range.buffer, range.offset, range.bytes, word);
  }

  /// Adds the barrier that the application owes after tftune's commands, then submits and waits.
  void finish_commands() const {
    auto barrier = vulkan_struct<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
    barrier.srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT;
    barrier.dstAccessMask = VK_ACCESS_MEMORY_READ_BIT;
    const auto record_barrier = VULKAN(vkCmdPipelineBarrier);
    record_barrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                   VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 1, &barrier, 0, nullptr, 0, nullptr);
    CHECK(VULKAN(vkEndCommandBuffer)(commands) == VK_SUCCESS);
    VkQueue queue = VK_NULL_HANDLE;
    VULKAN(vkGetDeviceQueue)(device, family, 0, &queue);
    auto submit = vulkan_struct<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    submit.commandBufferCount = 1;
    submit.pCommandBuffers = &commands;
    CHECK(VULKAN(vkQueueSubmit)(queue, 1, &submit, VK_NULL_HANDLE) == VK_SUCCESS);
    CHECK(VULKAN(vkQueueWaitIdle)(queue) == VK_SUCCESS);
  }

  PFN_vkGetInstanceProcAddr entry = nullptr;
  VkInstance instance = VK_NULL_HANDLE;
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  uint32_t family = 0;
  VkDevice device = VK_NULL_HANDLE;
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceMemory memory = VK_NULL_HANDLE;
  VkCommandPool pool = VK_NULL_HANDLE;
  VkCommandBuffer commands = VK_NULL_HANDLE;
};

Ints downloaded(const tf::GpuBuffer& buffer) {
  Ints values(buffer.bytes() / 4);
  buffer.download(values);
  return values;
}

void structs(const tf::Context& context) {
  for (int on = 0; on < 5; ++on) {
    const tf::VulkanFeatures placed{on == 0, on == 1, on == 2, on == 3, on == 4};
    const tf::VulkanFeatures named{.buffer_device_address = on == 0,
                                   .float64 = on == 1,
                                   .int64 = on == 2,
                                   .storage_8bit = on == 3,
                                   .storage_16bit = on == 4};
    for (const tf::VulkanFeatures& one : {placed, named}) {
      const bool flags[] = {one.buffer_device_address, one.float64, one.int64, one.storage_8bit, one.storage_16bit};
      CHECK(flags[on] && std::ranges::count(flags, true) == 1);
    }
  }
  const tf::VulkanDevice device{nullptr, VK_NULL_HANDLE, VK_NULL_HANDLE, VK_NULL_HANDLE, 1, 2, {true}};
  CHECK(device.queue_family == 1 && device.queue_index == 2 && device.features.buffer_device_address);
  CHECK(throws(tf::ErrorKind::invalid_input, [&] { tf::import_device(context, device); }));
}

void on_the_applications_device(const tf::Context& context, const tf::GpuInfo& info) {
  const Application own(info);
  const tf::Gpu gpu = tf::import_device(context, {.get_instance_proc_addr = own.entry,
                                                  .instance = own.instance,
                                                  .physical_device = own.physical,
                                                  .device = own.device,
                                                  .queue_family = own.family,
                                                  .queue_index = 0,
                                                  .features = {.buffer_device_address = true}});
  CHECK(gpu.info().name == info.name);
  CHECK(throws(tf::ErrorKind::unavailable, [&] { return tf::GpuBinaryPlan(gpu, {.dtype = tf::DType::f64}); }));

  const tf::GpuBuffer whole =
      tf::import_buffer(gpu, {.buffer = own.buffer, .offset = 0, .bytes = Application::buffer_bytes});
  const tf::GpuBuffer middle = tf::import_buffer(gpu, {own.buffer, 16, 12});
  const tf::VulkanBuffer exported = tf::export_buffer(middle.slice(4, 8));
  CHECK(exported.buffer == own.buffer && exported.offset == 20 && exported.bytes == 8);
  whole.upload(Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  CHECK(downloaded(middle) == Ints{4, 5, 6});

  // The application fills a buffer of tftune's, and a plan in the same command buffer multiplies by it.
  const tf::GpuBuffer factors(gpu, 12);
  own.record_fill(tf::export_buffer(factors), 3);
  const tf::GpuBinaryPlan multiply(gpu, {tf::BinaryFunction::mul, tf::DType::i32, {{3}}, {{3}}});
  tf::GpuCommands commands = tf::import_command_buffer(gpu, own.commands);
  multiply.record(commands, middle, factors, middle);
  commands.copy(middle, whole.slice(0, 12));
  own.finish_commands();
  CHECK(downloaded(whole) == Ints{12, 15, 18, 3, 12, 15, 18, 7, 8, 9, 10, 11});

  // A list of tftune's own runs on the application's queue.
  const tf::Gpu again =
      tf::import_device(context, {own.entry, own.instance, own.physical, own.device, own.family, 0, {true}});
  tf::GpuCommands list(again);
  list.fill(tf::import_buffer(again, {own.buffer, 20, 4}), 99);
  list.run();
  CHECK(downloaded(middle) == Ints{12, 99, 18});
}

}  // namespace

int main() {
  try {
    const Scratch scratch;
    const tf::Context context({.use_profile = false});
    structs(context);
    for (const tf::GpuInfo& info : context.gpus()) {
      if (!info.unusable.empty()) continue;
      on_the_applications_device(context, info);
      return 0;
    }
    std::puts("There is no usable Vulkan device.");
    return 77;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "vulkan.cpp failed: %s\n", error.what());
    return 1;
  }
}
