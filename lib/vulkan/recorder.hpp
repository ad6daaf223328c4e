// The implementation of GpuCommands, and the one way in which ops put work on a GPU.
#pragma once

#include <set>

#include "vulkan/device.hpp"
#include "vulkan/hazards.hpp"

namespace tftune::vulkan {

/// 0 for an empty buffer.
uint64_t address_of(const GpuBuffer& buffer);

struct Use {
  GpuBuffer buffer;
  bool writes = false;
};

class Recorder {
 public:
  Recorder(std::shared_ptr<Device> device, std::unique_ptr<CommandList> list);
  ~Recorder();

  /// Starts a command of `device` that uses these buffers: adds a barrier if it needs one, and keeps them alive.
  /// The dispatches that follow belong to it and may overlap. If this throws, nothing was recorded.
  void declare(const Device& device, std::span<const Use> uses);

  /// Launches `groups` workgroups or a few more, in two dimensions if one does not hold them. Shaders number them with
  /// group_index() and skip the surplus.
  template <class Push>
  void dispatch(VkPipeline pipeline, const Push& push, int64_t groups) {
    static_assert(sizeof(Push) <= push_constant_bytes && sizeof(Push) % 4 == 0);
    dispatch_bytes(pipeline, std::as_bytes(std::span(&push, 1)), groups);
  }

  /// Makes what follows wait for what went before, needed or not.
  void barrier();

  void reset();

  const Device& device() const { return *device_; }
  CommandList& list() const { return *list_; }

 private:
  void dispatch_bytes(VkPipeline pipeline, std::span<const std::byte> push, int64_t groups);

  std::shared_ptr<Device> device_;
  std::set<std::shared_ptr<const Memory>> kept_;
  std::unique_ptr<CommandList> list_;
  HazardTracker hazards_;
  std::vector<Touch> touches_;
};

}  // namespace tftune::vulkan
