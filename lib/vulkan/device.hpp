// A small interface to Vulkan: memory, pipelines and command buffers. Only driver/, which implements it, parses
// vulkan_raii.hpp. Every call throws Error, never one of Vulkan's exceptions.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tftune/vulkan.hpp"

namespace tftune::vulkan {

/// The least that Vulkan guarantees, and what every pipeline here has.
constexpr size_t push_constant_bytes = 128;

enum class MemoryKind { device, staging };

/// A range of a VkBuffer. It keeps its device alive.
struct Memory {
  virtual ~Memory() = default;

  std::shared_ptr<Device> device;
  VulkanBuffer range;
  uint64_t address = 0;
  std::byte* mapped = nullptr;  ///< Staging memory only; coherent.
};

/// A command buffer, which starts open for recording. It adds no barriers between commands: Recorder does.
class CommandList {
 public:
  virtual ~CommandList() = default;

  /// What follows waits for all that went before, and sees its writes.
  virtual void barrier() = 0;
  virtual void dispatch(VkPipeline pipeline, std::span<const std::byte> push, uint32_t groups_x, uint32_t groups_y) = 0;
  /// As many bytes as the smaller range has.
  virtual void copy(const VulkanBuffer& from, const VulkanBuffer& to) = 0;
  virtual void fill(const VulkanBuffer& range, uint32_t word) = 0;

  virtual bool is_open() const = 0;
  /// Ends the recording, if it is open. Waits for this list's last submission first.
  virtual void submit() = 0;
  virtual void wait() = 0;
  /// Waits, and opens a new recording.
  virtual void reset() = 0;
  virtual std::optional<double> device_nanoseconds() = 0;
};

/// Safe to call from many threads.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  virtual const GpuInfo& info() const = 0;
  /// Those that are enabled.
  virtual const VulkanFeatures& features() const = 0;
  /// Along the first dimension of a dispatch. The second takes 65,535 or more.
  virtual int64_t max_groups_x() const = 0;
  /// Whether its shaders are sure to round floats of this width to nearest. If not, they may round up or down.
  virtual bool rounds_to_nearest(uint32_t bits) const = 0;

  virtual std::shared_ptr<const Memory> allocate(int64_t bytes, MemoryKind kind) = 0;
  virtual std::shared_ptr<const Memory> import(const VulkanBuffer& range) = 0;

  /// The embedded shader of this name, with constants[i] as its specialization constant i. It is made at the first
  /// call and lives as long as the device.
  virtual VkPipeline pipeline(const std::string& shader, const std::vector<uint32_t>& constants) = 0;

  /// A list with a command buffer of its own, or one that records into the application's and cannot be submitted.
  virtual std::unique_ptr<CommandList> command_list(VkCommandBuffer imported = VK_NULL_HANDLE) = 0;

  /// Lends `body` staging memory of at least `bytes` and an empty list. Both are kept for the next call.
  virtual void with_staging(int64_t bytes, const std::function<void(const Memory&, CommandList&)>& body) = 0;
};

/// `gpu` is one of detect_gpus().
std::shared_ptr<Device> open_device(const GpuInfo& gpu);

/// `known` are the context's devices; the result takes the index of the one of the same model.
std::shared_ptr<Device> wrap_device(const VulkanDevice& handles, std::span<const GpuInfo> known);

/// The entry point of the loader in this shared library. Throws ErrorKind::unavailable.
PFN_vkGetInstanceProcAddr open_loader(const char* library = "libvulkan.so.1");

/// Devices opened from now on run under Khronos's validation layer, whose warnings and errors go to `listener`.
void enable_validation(void (*listener)(const char* message));

/// The time between two readings of a clock that counts in `valid_bits` bits. Nothing if it has none.
std::optional<double> elapsed_nanoseconds(uint64_t begin, uint64_t end, uint32_t valid_bits, double period_ns);

}  // namespace tftune::vulkan
