#include "ops/elementwise/kernel.hpp"
#include "ops/permute/problem.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

vulkan::ElementwiseWork permute_work(const Gpu& gpu, int element_bytes, Walk walk) {
  // Without 64-bit integers, an element is a line of two words.
  if (element_bytes == 8 && !gpu.info().int64 && walk.axes.size() < max_tensor_rank) {
    for (int operand = 0; operand < 2; ++operand) {
      walk.origins[operand] *= 2;
      for (Axis& axis : walk.axes) axis.strides[operand] *= 2;
    }
    walk.axes.insert(walk.axes.begin(), {2, {1, 1, 0}});
    element_bytes = 4;
  }
  return {"permute", "u" + std::to_string(8 * element_bytes), element_bytes, vulkan::copy_function, std::move(walk)};
}

}  // namespace

struct GpuPermutePlan::Impl {
  std::vector<int64_t> shape;
  Choice choice;
  CallCounter calls{choice.problem};
  vulkan::ElementwiseKernel kernel;

  Impl(const Gpu& gpu, int element_bytes, const PlanOptions& options, const PermuteShape& checked)
      : shape(checked.source.shape),
        choice(vulkan::choose_on(gpu, permute_op(), checked.problem, options)),
        kernel(gpu, permute_work(gpu, element_bytes, checked.walk), choice.config) {}
};

GpuPermutePlan::GpuPermutePlan(const Gpu& gpu, const PermuteDescription& description, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(gpu, description.element_bytes, options, PermuteShape(description))) {}

GpuPermutePlan GpuPermutePlan::cached(const Gpu& gpu, const PermuteDescription& description,
                                      const PlanOptions& options) {
  return cached_plan(
      gpu, PlanKey("permute on a GPU", description.element_bytes, description.in, description.axes, options),
      [&] { return GpuPermutePlan(gpu, description, options); },
      [](const GpuPermutePlan& plan) {
        return sizeof(Impl) + heap_bytes(plan.shape()) + plan.impl_->kernel.heap_bytes();
      });
}

void GpuPermutePlan::record(GpuCommands& commands, const GpuBuffer& in, const GpuBuffer& out) const {
  impl_->kernel.record(commands, std::array{&out, &in}, std::array{"out", "in"});
  impl_->calls.count();
}

const std::vector<int64_t>& GpuPermutePlan::shape() const { return impl_->shape; }
const Choice& GpuPermutePlan::choice() const { return impl_->choice; }

}  // namespace tftune
