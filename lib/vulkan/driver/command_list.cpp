// Command buffers, their submission and their timestamps.
#include "vulkan/driver/api.hpp"

namespace tftune::vulkan {
namespace {

using Stage = vk::PipelineStageFlagBits;
using Access = vk::AccessFlagBits;

constexpr vk::PipelineStageFlags work_stages = Stage::eComputeShader | Stage::eTransfer;
constexpr vk::AccessFlags work_writes = Access::eShaderWrite | Access::eTransferWrite;
constexpr vk::AccessFlags work_accesses = work_writes | Access::eShaderRead | Access::eTransferRead;

/// Records into a command buffer that someone else begins and submits.
class RecordingList : public CommandList {
 public:
  RecordingList(Queue& queue, vk::CommandBuffer commands) : queue(queue), commands(commands) {}

  /// On an H100, narrower stage masks gain nothing, and leaving out the memory dependency saves only 0.2 us.
  void barrier() override { memory_barrier(work_stages, work_writes, work_stages, work_accesses); }

  void dispatch(VkPipeline pipeline, std::span<const std::byte> push, uint32_t groups_x, uint32_t groups_y) override {
    commands.bindPipeline(vk::PipelineBindPoint::eCompute, pipeline, calls());
    commands.pushConstants(*queue.pipeline_layout, vk::ShaderStageFlagBits::eCompute, 0, push.size(), push.data(),
                           calls());
    commands.dispatch(groups_x, groups_y, 1, calls());
  }

  void copy(const VulkanBuffer& from, const VulkanBuffer& to) override {
    const vk::BufferCopy region{.srcOffset = static_cast<uint64_t>(from.offset),
                                .dstOffset = static_cast<uint64_t>(to.offset),
                                .size = static_cast<uint64_t>(std::min(from.bytes, to.bytes))};
    commands.copyBuffer(from.buffer, to.buffer, 1, &region, calls());
  }

  void fill(const VulkanBuffer& range, uint32_t word) override {
    commands.fillBuffer(range.buffer, range.offset, range.bytes, word, calls());
  }

  bool is_open() const override { return true; }
  void submit() override { refuse(); }
  void wait() override { refuse(); }
  void reset() override { refuse(); }
  std::optional<double> device_nanoseconds() override { refuse(); }

  /// Orders what follows after everything that the queue was given earlier.
  void opening_barrier() { memory_barrier(Stage::eAllCommands, Access::eMemoryWrite, work_stages, work_accesses); }

 protected:
  const std::remove_pointer_t<decltype(std::declval<vk::raii::Device>().getDispatcher())>& calls() const {
    return *queue.device.getDispatcher();
  }

  void memory_barrier(vk::PipelineStageFlags from, vk::AccessFlags written, vk::PipelineStageFlags to,
                      vk::AccessFlags accessed) {
    const vk::MemoryBarrier memory{.srcAccessMask = written, .dstAccessMask = accessed};
    commands.pipelineBarrier(from, to, {}, 1, &memory, 0, nullptr, 0, nullptr, calls());
  }

  Queue& queue;
  vk::CommandBuffer commands;

 private:
  [[noreturn]] static void refuse() { reject("an imported command buffer is submitted and reset by its owner"); }
};

class OwnedList final : public RecordingList {
 public:
  explicit OwnedList(Queue& queue)
      : RecordingList(queue, nullptr),
        pool_(queue.device, {.queueFamilyIndex = queue.family}),
        buffers_(queue.device, {.commandPool = *pool_, .commandBufferCount = 1}),
        fence_(queue.device, vk::FenceCreateInfo{}),
        timestamps_(queue.device, {.queryType = vk::QueryType::eTimestamp, .queryCount = 2}) {
    commands = *buffers_.front();
    begin();
  }

  /// The plain call cannot throw, and a lost device ends the wait too.
  ~OwnedList() override {
    const VkFence fence = *fence_;
    if (pending_) calls().vkWaitForFences(*queue.device, 1, &fence, VK_TRUE, UINT64_MAX);
  }

  bool is_open() const override { return open_; }

  void submit() override {
    wait();
    queue.guarded("submit work to the GPU", [&] {
      if (open_) end();
      queue.device.resetFences(*fence_);
      const std::scoped_lock lock(queue.submitting);
      queue.handle.submit(vk::SubmitInfo{.commandBufferCount = 1, .pCommandBuffers = &commands}, *fence_);
    });
    pending_ = submitted_ = true;
  }

  void wait() override {
    if (!pending_) return;
    queue.guarded("wait for the GPU", [&] {
      const auto sleep_from = std::chrono::steady_clock::now() + queue.polling;
      while (std::chrono::steady_clock::now() < sleep_from) {
        if (fence_.getStatus() == vk::Result::eSuccess) return;
      }
      while (queue.device.waitForFences(*fence_, VK_TRUE, UINT64_MAX) == vk::Result::eTimeout) continue;
    });
    pending_ = false;
  }

  void reset() override {
    wait();
    queue.guarded("reset a command buffer", [&] {
      open_ = false;
      pool_.reset();
      begin();
    });
  }

  std::optional<double> device_nanoseconds() override {
    if (!submitted_) reject("these commands have no time: they were not submitted");
    wait();
    if (queue.timestamp_bits == 0) return std::nullopt;
    const auto ticks = queue.guarded("read the GPU's clock", [&] {
      const auto flags = vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait;
      // The type that holds these two differs between versions of the headers.
      const auto [status, values] =
          timestamps_.getResults<uint64_t>(0, 2, 2 * sizeof(uint64_t), sizeof(uint64_t), flags);
      return values;
    });
    return elapsed_nanoseconds(ticks[0], ticks[1], queue.timestamp_bits, queue.timestamp_period_ns);
  }

 private:
  void begin() {
    buffers_.front().begin({});
    open_ = true;
    submitted_ = false;
    buffers_.front().resetQueryPool(*timestamps_, 0, 2);
    opening_barrier();
    stamp(0);
  }

  void end() {
    stamp(1);
    memory_barrier(work_stages, work_writes, Stage::eHost, Access::eHostRead);
    buffers_.front().end();
    open_ = false;
  }

  /// Reads the clock when all earlier commands are done.
  void stamp(uint32_t query) {
    if (queue.timestamp_bits != 0) buffers_.front().writeTimestamp(Stage::eBottomOfPipe, *timestamps_, query);
  }

  vk::raii::CommandPool pool_;
  vk::raii::CommandBuffers buffers_;
  vk::raii::Fence fence_;
  vk::raii::QueryPool timestamps_;
  bool open_ = false;
  bool submitted_ = false;
  bool pending_ = false;
};

}  // namespace

std::unique_ptr<CommandList> make_command_list(Queue& queue, VkCommandBuffer imported) {
  return queue.guarded("make a command buffer", [&]() -> std::unique_ptr<CommandList> {
    if (imported == VK_NULL_HANDLE) return std::make_unique<OwnedList>(queue);
    auto list = std::make_unique<RecordingList>(queue, imported);
    list->opening_barrier();
    return list;
  });
}

std::optional<double> elapsed_nanoseconds(uint64_t begin, uint64_t end, uint32_t valid_bits, double period_ns) {
  if (valid_bits == 0) return std::nullopt;
  const uint64_t mask = valid_bits >= 64 ? UINT64_MAX : (uint64_t{1} << valid_bits) - 1;
  return static_cast<double>((end - begin) & mask) * period_ns;
}

}  // namespace tftune::vulkan
