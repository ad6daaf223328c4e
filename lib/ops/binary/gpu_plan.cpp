#include "ops/binary/problem.hpp"
#include "ops/elementwise/kernel.hpp"
#include "runtime/cached_plan.hpp"
#include "runtime/recording.hpp"

namespace tftune {

struct GpuBinaryPlan::Impl {
  std::vector<int64_t> shape;
  Choice choice;
  CallCounter calls{choice.problem};
  vulkan::ElementwiseKernel kernel;

  Impl(const Gpu& gpu, const BinaryDescription& description, const PlanOptions& options, const BinaryShape& checked)
      : shape(checked.out_shape),
        choice(vulkan::choose_on(gpu, binary_op(), checked.problem, options)),
        kernel(gpu,
               {"binary", to_string(description.dtype), size_of(description.dtype),
                static_cast<uint32_t>(description.function), checked.walk},
               choice.config) {}
};

GpuBinaryPlan::GpuBinaryPlan(const Gpu& gpu, const BinaryDescription& description, const PlanOptions& options)
    : impl_(std::make_shared<Impl>(gpu, description, options, BinaryShape(description))) {}

GpuBinaryPlan GpuBinaryPlan::cached(const Gpu& gpu, const BinaryDescription& description, const PlanOptions& options) {
  return cached_plan(
      gpu, binary_key("binary on a GPU", description, options),
      [&] { return GpuBinaryPlan(gpu, description, options); },
      [](const GpuBinaryPlan& plan) {
        return sizeof(Impl) + heap_bytes(plan.shape()) + plan.impl_->kernel.heap_bytes();
      });
}

void GpuBinaryPlan::record(GpuCommands& commands, const GpuBuffer& a, const GpuBuffer& b, const GpuBuffer& out) const {
  impl_->kernel.record(commands, std::array{&out, &a, &b}, std::array{"out", "a", "b"});
  impl_->calls.count();
}

const std::vector<int64_t>& GpuBinaryPlan::shape() const { return impl_->shape; }
const Choice& GpuBinaryPlan::choice() const { return impl_->choice; }

}  // namespace tftune
