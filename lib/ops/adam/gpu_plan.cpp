// A list of tensors becomes a table on the device, in which each workgroup of one dispatch finds its block.
#include <algorithm>

#include "base/fail.hpp"
#include "ops/adam/schedule.hpp"
#include "ops/elementwise/strategy.hpp"
#include "vulkan/recorder.hpp"

namespace tftune {

/// As in shaders/adam.comp.
struct AdamSegment {
  std::array<uint64_t, 4> addresses;
  uint32_t first_block;
  uint32_t size;
  uint32_t aligned;
  uint32_t unused = 0;
};

struct AdamArguments {
  uint64_t segments;
  uint32_t segment_count;
  uint32_t blocks;
  AdamCoefficients coefficients;
};

namespace {

/// Keeps the shader's 32-bit offsets in range, and is a whole number of blocks for every config.
constexpr int64_t max_segment_floats = 256 * mebi;

/// Parameters, gradients, m and v of each tensor that has any elements.
std::vector<vulkan::Use> checked_uses(const Gpu& gpu, std::span<const GpuAdamTensor> tensors) {
  std::vector<vulkan::Use> uses;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const auto& [parameters, gradients, m, v] = tensors[index];
    for (const GpuBuffer* array : {&parameters, &gradients, &m, &v}) {
      if (array->bytes() != parameters.bytes()) {
        reject("adam: the arrays of tensor {} must have one size; got {}, {}, {} and {} bytes", index,
               parameters.bytes(), gradients.bytes(), m.bytes(), v.bytes());
      }
      if (array->bytes() == 0) continue;
      if (array->bytes() % 4 != 0 || vulkan::address_of(*array) % 4 != 0) {
        reject("adam: the arrays of tensor {} must be whole floats, aligned to 4 bytes", index);
      }
      if (array->memory()->device.get() != &gpu.device()) {
        reject("adam: tensor {} belongs to another device or context", index);
      }
      uses.push_back({*array, array != &gradients});
    }
  }
  vulkan::HazardTracker tracker;
  for (const auto& [buffer, writes] : uses) {
    const uint64_t address = vulkan::address_of(buffer);
    if (tracker.needs_barrier(std::array{vulkan::Touch{address, address + buffer.bytes(), writes}})) {
      reject("adam: parameters and moments must not overlap any other array of the list");
    }
  }
  return uses;
}

}  // namespace

struct GpuAdamPlan::Impl {
  Impl(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, const PlanOptions& options)
      : device(gpu.device().shared_from_this()), uses(checked_uses(gpu, tensors)) {
    int64_t total = 0;
    for (const GpuAdamTensor& tensor : tensors) total += tensor.parameters.bytes() / 4;
    const Shape shape{{"n", {std::max<int64_t>(total, 1)}}, {"tensors", {std::max<int64_t>(uses.size() / 4, 1)}}};
    choice = vulkan::choose_on(gpu, adam_op(), {.shape = shape}, options);
    calls = CallCounter(choice.problem);
    constants = {static_cast<uint32_t>(int_knob(choice.config, "workgroup")),
                 static_cast<uint32_t>(int_knob(choice.config, "items"))};
    const std::vector<AdamSegment> segments = cut(4 * constants[0] * constants[1]);
    const GpuBuffer table(gpu, std::ssize(segments) * sizeof(AdamSegment));
    table.upload(segments);
    arguments.segments = vulkan::address_of(table);
    arguments.segment_count = segments.size();
    uses.push_back({table});
    usual_pipeline = pipeline(false, false);
  }

  /// Also counts the blocks.
  std::vector<AdamSegment> cut(int64_t block_floats) {
    std::vector<AdamSegment> segments;
    int64_t blocks = 0;
    for (size_t first = 0; first < uses.size(); first += 4) {
      const int64_t floats = uses[first].buffer.bytes() / 4;
      for (int64_t done = 0; done < floats; done += max_segment_floats) {
        const auto size = static_cast<uint32_t>(std::min(max_segment_floats, floats - done));
        AdamSegment segment{.addresses = {}, .first_block = static_cast<uint32_t>(blocks), .size = size, .aligned = 1};
        for (size_t array = 0; array < 4; ++array) {
          segment.addresses[array] = vulkan::address_of(uses[first + array].buffer) + 4 * done;
          if (segment.addresses[array] % 16 != 0) segment.aligned = 0;
        }
        segments.push_back(segment);
        blocks += divide_up(size, block_floats);
      }
    }
    if (blocks > INT32_MAX) reject("adam: blocks of {} elements are too small for this many parameters", block_floats);
    arguments.blocks = blocks;
    return segments;
  }

  VkPipeline pipeline(bool l2_decay, bool denormals) const {
    return device->pipeline("adam", {constants[0], constants[1], l2_decay, denormals});
  }

  std::shared_ptr<vulkan::Device> device;
  std::vector<vulkan::Use> uses;
  Choice choice;
  CallCounter calls;
  std::array<uint32_t, 2> constants{};
  AdamArguments arguments{};
  VkPipeline usual_pipeline;
};

GpuAdamPlan::GpuAdamPlan(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(gpu, tensors, options)) {}

void GpuAdamPlan::record(GpuCommands& commands, const AdamSettings& settings, int64_t step) const {
  AdamArguments arguments = impl_->arguments;
  arguments.coefficients = adam_coefficients(settings, step);
  const bool l2_decay = arguments.coefficients.l2 != 0;
  const bool denormals = needs_denormals(arguments.coefficients);
  const VkPipeline pipeline = l2_decay || denormals ? impl_->pipeline(l2_decay, denormals) : impl_->usual_pipeline;
  commands.recorder().declare(*impl_->device, impl_->uses);
  commands.recorder().dispatch(pipeline, arguments, arguments.blocks);
  impl_->calls.count();
}

const Choice& GpuAdamPlan::choice() const { return impl_->choice; }

}  // namespace tftune
