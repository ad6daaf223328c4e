#include "support/gpu.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "vulkan/device.hpp"

namespace tftune::test {
namespace {

std::mutex validation_mutex;
std::vector<std::string> validation_messages;

Gpu open_test_gpu() {
  const Context context({.use_profile = false});
  if (!under_validation()) return Gpu(context, std::getenv("TFTUNE_TEST_DEVICE"));
  vulkan::enable_validation(note_validation_message);
  const auto software = std::ranges::find(context.gpus(), true, &GpuInfo::software);
  REQUIRE_MESSAGE(software != context.gpus().end(), "no lavapipe: scripts/install-packages test");
  return Gpu(context, "gpu:" + std::to_string(software->index));
}

}  // namespace

const Gpu& test_gpu() {
  // Never destroyed: the driver's and the layer's own statics may go first at exit.
  static const Gpu* const gpu = new Gpu(open_test_gpu());
  return *gpu;
}

bool under_validation() { return std::getenv("TFTUNE_TEST_DEVICE") == nullptr; }

std::string test_gpu_name() { return "gpu:" + std::to_string(test_gpu().info().index); }

void note_validation_message(const char* message) {
  const std::scoped_lock lock(validation_mutex);
  validation_messages.emplace_back(message);
}

std::vector<std::string> take_validation_messages() {
  const std::scoped_lock lock(validation_mutex);
  return std::exchange(validation_messages, {});
}

Validated::~Validated() {
  for (const std::string& message : take_validation_messages()) FAIL_CHECK(message);
}

void run_on_gpu(const std::function<void(GpuCommands&)>& record, const Gpu& gpu) {
  GpuCommands commands(gpu);
  record(commands);
  commands.run();
}

}  // namespace tftune::test

#ifdef __SANITIZE_ADDRESS__
// lavapipe and the layer lose some of their own memory. A Vulkan object that the library fails to destroy is still
// found: the layer reports it when its device goes.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp.so\nleak:libVkLayer_khronos_validation.so\n";
}
#endif
