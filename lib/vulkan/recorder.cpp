#include "vulkan/recorder.hpp"

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "vulkan/lifetime.hpp"

namespace tftune::vulkan {

uint64_t address_of(const GpuBuffer& buffer) {
  return buffer.memory() ? buffer.memory()->address + buffer.offset() : 0;
}

Recorder::Recorder(std::shared_ptr<Device> device, std::unique_ptr<CommandList> list)
    : device_(std::move(device)), list_(std::move(list)) {}

// The list is destroyed first: it waits for the work that uses the device and the buffers.
Recorder::~Recorder() { destroy_or_abandon(list_.release()); }

void Recorder::declare(const Device& device, std::span<const Use> uses) {
  claim_driver();
  if (!list_->is_open()) reject("these commands were submitted; reset() them before recording more");
  if (&device != device_.get()) reject("the plan and the commands belong to different devices or contexts");
  touches_.clear();
  for (const auto& [buffer, writes] : uses) {
    if (buffer.bytes() == 0) continue;
    if (buffer.memory()->device != device_) reject("a buffer and the commands belong to different devices or contexts");
    kept_.insert(buffer.memory());
    touches_.push_back({address_of(buffer), address_of(buffer) + buffer.bytes(), writes});
  }
  if (hazards_.needs_barrier(touches_)) list_->barrier();
}

void Recorder::dispatch_bytes(VkPipeline pipeline, std::span<const std::byte> push, int64_t groups) {
  if (groups == 0) return;
  const int64_t rows = divide_up(groups, device_->max_groups_x());
  list_->dispatch(pipeline, push, divide_up(groups, rows), rows);
}

void Recorder::barrier() {
  list_->barrier();
  hazards_.clear();
}

void Recorder::reset() {
  list_->reset();
  hazards_.clear();
  kept_.clear();
}

}  // namespace tftune::vulkan
