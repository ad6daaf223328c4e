// A list of tensors becomes a table on the device, in which each workgroup of one dispatch finds its block.
#include <algorithm>
#include <cfloat>

#include "base/fail.hpp"
#include "ops/adam/schedule.hpp"
#include "ops/elementwise/strategy.hpp"
#include "vulkan/recorder.hpp"

namespace tftune {

/// As in shaders/adam.comp.
struct AdamSegment {
  AdamArrays<uint64_t> addresses;
  std::array<uint32_t, 2> first_block;  ///< In the step, and in the sum of squares.
  uint32_t size;
  uint32_t aligned;
  uint32_t noise;
  std::array<uint32_t, 3> unused{};
};

struct AdamArguments {
  uint64_t segments;
  uint64_t norm;  ///< The norm, and then a sum of squares for each of its blocks.
  uint32_t segment_count;
  std::array<uint32_t, 2> blocks;
  uint32_t noise;
  float max_norm;
  AdamCoefficients coefficients;
};

namespace {

/// Keeps the shader's 32-bit offsets in range, and is a whole number of blocks for every config.
constexpr int64_t max_segment_floats = 256 * mebi;

/// The norm's workgroup and items are fixed, so that its bits are the same for every config.
constexpr std::array<uint32_t, 2> norm_constants{128, 16};

enum AdamPass : uint32_t { step_pass, squares_pass, norm_pass };

AdamArrays<GpuBuffer> buffers_of(const GpuAdamTensor& one) {
  return {one.parameters, one.gradients, one.m, one.v, one.max_v, one.copy};
}

AdamArrays<uint64_t> addresses_of(const GpuAdamTensor& tensor) {
  AdamArrays<uint64_t> addresses{};
  std::ranges::transform(buffers_of(tensor), addresses.begin(),
                         [](const GpuBuffer& array) { return array.bytes() > 0 ? vulkan::address_of(array) : 0; });
  return addresses;
}

/// Each array that has any elements.
std::vector<vulkan::Use> checked_uses(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, AdamPrecision precision) {
  std::vector<vulkan::Use> uses;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const AdamArrays<GpuBuffer> buffers = buffers_of(tensors[index]);
    AdamArrays<int64_t> bytes{};
    std::ranges::transform(buffers, bytes.begin(), &GpuBuffer::bytes);
    in_context(fmt::format("tensor {}", index), [&] { adam_elements(precision, bytes, addresses_of(tensors[index])); });
    for (size_t array = 0; array < adam_array::count; ++array) {
      if (bytes[array] == 0) continue;
      if (buffers[array].memory()->device.get() != &gpu.device()) {
        reject("adam: tensor {} belongs to another device or context", index);
      }
      uses.push_back({buffers[array], array != adam_array::gradients});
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
  Impl(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, const PlanOptions& options, AdamPrecision given)
      : device(gpu.device().shared_from_this()), precision(given), uses(checked_uses(gpu, tensors, precision)) {
    if (precision != AdamPrecision::f32 && !device->features().storage_16bit) {
      fail(ErrorKind::unavailable,
           "adam: 16-bit types need the Vulkan feature storageBuffer16BitAccess, which {} lacks or has not enabled",
           device->info().name);
    }
    int64_t total = 0;
    for (const GpuAdamTensor& tensor : tensors) total += size_of(tensor);
    const auto filled = std::ranges::count_if(tensors, [&](const GpuAdamTensor& one) { return size_of(one) > 0; });
    choice = vulkan::choose_on(gpu, adam_op(), adam_problem(total, filled, precision), options);
    calls = CallCounter(choice.problem);
    constants = {static_cast<uint32_t>(int_knob(choice.config, "workgroup")),
                 static_cast<uint32_t>(int_knob(choice.config, "items"))};
    const std::vector<AdamSegment> segments = cut(tensors);
    const GpuBuffer table(gpu, std::ssize(segments) * sizeof(AdamSegment));
    table.upload(segments);
    arguments.segments = vulkan::address_of(table);
    arguments.segment_count = segments.size();
    uses.push_back({table});
    norm = GpuBuffer(gpu, 4 * (int64_t{1} + arguments.blocks[squares_pass]));
    usual_pipeline = pipeline(step_pass);
  }

  int64_t size_of(const GpuAdamTensor& tensor) const {
    return tensor.parameters.bytes() / adam_widths(precision)[adam_array::parameters];
  }

  /// Also counts the blocks.
  std::vector<AdamSegment> cut(std::span<const GpuAdamTensor> tensors) {
    const AdamArrays<int64_t> widths = adam_widths(precision);
    std::vector<AdamSegment> segments;
    for (size_t index = 0; index < tensors.size(); ++index) {
      const int64_t elements = size_of(tensors[index]);
      for (int64_t done = 0; done < elements; done += max_segment_floats) {
        AdamSegment segment{.addresses = addresses_of(tensors[index]),
                            .first_block = arguments.blocks,
                            .size = static_cast<uint32_t>(std::min(max_segment_floats, elements - done)),
                            .aligned = 1,
                            .noise = adam_tensor_noise(index) + static_cast<uint32_t>(done / 2)};
        for (size_t array = 0; array < adam_array::count; ++array) {
          if (segment.addresses[array] == 0) continue;
          segment.addresses[array] += widths[array] * done;
          if (segment.addresses[array] % (4 * widths[array]) != 0) segment.aligned = 0;
        }
        segments.push_back(segment);
        amsgrad |= segment.addresses[adam_array::max_v] != 0;
        for (const auto& [pass, used] : {std::pair(step_pass, constants), {squares_pass, norm_constants}}) {
          const int64_t block = 4 * used[0] * used[1];
          arguments.blocks[pass] += divide_up(segment.size, block);
          if (arguments.blocks[pass] > INT32_MAX)
            reject("adam: blocks of {} elements are too small for this many parameters", block);
        }
      }
    }
    return segments;
  }

  /// The constants after the pass, as the shader lists them.
  struct Variant {
    bool l2_decay, denormals, clips, follow_copy;
    bool operator==(const Variant&) const = default;
  };

  VkPipeline pipeline(AdamPass pass, Variant variant = {}) const {
    const auto [workgroup, items] = pass == step_pass ? constants : norm_constants;
    return device->pipeline(precision == AdamPrecision::f32 ? "adam" : "adam_u16",
                            {workgroup, items, static_cast<uint32_t>(precision), amsgrad, pass, variant.l2_decay,
                             variant.denormals, variant.clips, variant.follow_copy});
  }

  std::shared_ptr<vulkan::Device> device;
  AdamPrecision precision;
  std::vector<vulkan::Use> uses;
  GpuBuffer norm;
  bool amsgrad = false;
  Choice choice;
  CallCounter calls;
  std::array<uint32_t, 2> constants{};
  AdamArguments arguments{};
  VkPipeline usual_pipeline;
};

GpuAdamPlan::GpuAdamPlan(const Gpu& gpu, std::span<const GpuAdamTensor> tensors, const PlanOptions& options,
                         AdamPrecision precision)
    : impl_(std::make_shared<Impl>(gpu, tensors, options, precision)) {}

void GpuAdamPlan::record(GpuCommands& commands, const AdamSettings& settings, int64_t step,
                         const AdamStepOptions& options, const GpuBuffer& gradient_norm) const {
  const Impl& plan = *impl_;
  check_adam_options(options);
  if (options.zero_gradients) reject("adam: a GPU's step does not zero the gradients; use GpuCommands::fill");
  const bool clips = options.max_norm > 0;
  if (gradient_norm.bytes() != 0 && (gradient_norm.bytes() != 4 || !clips))
    reject("adam: gradient_norm must have 4 bytes, and needs max_norm; got {} bytes", gradient_norm.bytes());
  if (gradient_norm.bytes() != 0 && gradient_norm.memory()->device != plan.device)
    reject("adam: gradient_norm belongs to another device or context");
  AdamArguments arguments = plan.arguments;
  arguments.norm = vulkan::address_of(plan.norm);
  arguments.noise = adam_step_noise(options.seed, step);
  arguments.max_norm = static_cast<float>(std::min<double>(options.max_norm, FLT_MAX));
  arguments.coefficients = adam_coefficients(settings, step, options.gradient_scale);
  const Impl::Variant variant{arguments.coefficients.l2 != 0, needs_denormals(arguments.coefficients), clips,
                              options.follow_copy};
  const VkPipeline pipeline = variant == Impl::Variant{} ? plan.usual_pipeline : plan.pipeline(step_pass, variant);
  vulkan::Recorder& recorder = commands.recorder();
  if (clips) {
    const std::array passes{plan.pipeline(squares_pass), plan.pipeline(norm_pass)};
    // Each pass is declared to write the norm, which puts barriers between them.
    std::vector<vulkan::Use> uses = plan.uses;
    uses.push_back({plan.norm, true});
    recorder.declare(*plan.device, uses);
    recorder.dispatch(passes[0], arguments, arguments.blocks[squares_pass]);
    recorder.declare(*plan.device, uses);
    recorder.dispatch(passes[1], arguments, 1);
    recorder.declare(*plan.device, uses);
  } else {
    recorder.declare(*plan.device, plan.uses);
  }
  recorder.dispatch(pipeline, arguments, arguments.blocks[step_pass]);
  if (gradient_norm.bytes() != 0) commands.copy(plan.norm.slice(0, 4), gradient_norm);
  plan.calls.count();
}

const Choice& GpuAdamPlan::choice() const { return impl_->choice; }

}  // namespace tftune
