// Opens the loader and makes the one instance that detection and all contexts share.
#include <dlfcn.h>

#include "vulkan/driver/api.hpp"

namespace tftune::vulkan {
namespace {

using Listener = void (*)(const char*);

VKAPI_ATTR VkBool32 VKAPI_CALL relay(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                     VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                     const VkDebugUtilsMessengerCallbackDataEXT* data, void* listener) {
  reinterpret_cast<Listener>(listener)(data->pMessage);
  return VK_FALSE;
}

vk::raii::Instance create_instance(const vk::raii::Context& loader, bool validated) {
  const vk::ApplicationInfo application{.pEngineName = "tftune", .apiVersion = VK_API_VERSION_1_2};
  const char* const layer = "VK_LAYER_KHRONOS_validation";
  const std::array extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const auto synchronization = vk::ValidationFeatureEnableEXT::eSynchronizationValidation;
  const vk::ValidationFeaturesEXT checks{.enabledValidationFeatureCount = 1,
                                         .pEnabledValidationFeatures = &synchronization};
  vk::InstanceCreateInfo info{.pApplicationInfo = &application};
  if (validated) {
    info.pNext = &checks;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
    info.enabledExtensionCount = extensions.size();
    info.ppEnabledExtensionNames = extensions.data();
  }
  try {
    return {loader, info};
  } catch (const vk::IncompatibleDriverError&) {
    fail(ErrorKind::unavailable, "the Vulkan loader found no driver; install the one for this machine's GPU");
  }
}

struct Instance {
  Instance(Listener listener, const Instance* replaced)
      : loader(open_loader()), handle(create_instance(loader, listener != nullptr)), earlier(replaced) {
    if (listener == nullptr) return;
    using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
    using Type = vk::DebugUtilsMessageTypeFlagBitsEXT;
    vk::DebugUtilsMessengerCreateInfoEXT info{.messageSeverity = Severity::eWarning | Severity::eError,
                                              .messageType = Type::eValidation | Type::ePerformance,
                                              .pUserData = reinterpret_cast<void*>(listener)};
    // Newer headers declare the callback with their own types.
    info.pfnUserCallback = reinterpret_cast<decltype(info.pfnUserCallback)>(reinterpret_cast<void*>(relay));
    messenger = vk::raii::DebugUtilsMessengerEXT(handle, info);
  }

  vk::raii::Context loader;
  vk::raii::Instance handle;
  vk::raii::DebugUtilsMessengerEXT messenger{nullptr};
  const Instance* earlier;  ///< Devices may still use it.
};

// An instance is never destroyed: a static Context may outlive any other static, and starting the drivers again
// would take as long as the first time.
const Instance* current_instance = nullptr;
std::mutex instance_mutex;

}  // namespace

PFN_vkGetInstanceProcAddr open_loader(const char* library) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* const entry = handle == nullptr ? nullptr : dlsym(handle, "vkGetInstanceProcAddr");
  if (entry == nullptr) fail(ErrorKind::unavailable, "no Vulkan loader (the package libvulkan1): {}", dlerror());
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
}

const vk::raii::Instance& shared_instance() {
  claim_driver();
  const std::scoped_lock lock(instance_mutex);
  if (current_instance == nullptr) {
    current_instance = translated("start Vulkan", [] { return new Instance(nullptr, nullptr); });
  }
  return current_instance->handle;
}

void enable_validation(Listener listener) {
  claim_driver();
  const std::scoped_lock lock(instance_mutex);
  current_instance =
      translated("start Vulkan's validation layer", [&] { return new Instance(listener, current_instance); });
}

}  // namespace tftune::vulkan
