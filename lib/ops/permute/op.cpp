#include <fmt/format.h>

#include "ops/permute/problem.hpp"
#include "vulkan/strategy.hpp"

namespace tftune {
namespace {

class PermuteOp final : public Op {
 public:
  PermuteOp()
      : Op({.name = "permute",
            .summary = "A copy of a tensor with its axes in another order",
            .devices = {"gpu"},
            .dtypes = {"f32", "f64", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"},
            .dimensions = {{"dims", "the input's extents", {}, max_tensor_rank}},
            .attributes = {{"perm", "the new order, as NCHW:NHWC or 0231; by default the second axis moves last", {}}},
            .knobs = vulkan::elementwise_knobs()}) {}

  Config default_config(const Machine& machine, const Problem& problem) const override {
    const PermuteDescription description = permute_description(problem);
    return vulkan::default_elementwise_config(gpu_of(machine, problem), PermuteShape(description).walk,
                                              description.element_bytes);
  }

  std::vector<std::string> describe(const Machine& machine, int /*threads*/, const Chooser& choose) const override {
    std::vector<std::string> lines;
    for (const GpuInfo& gpu : machine.gpus) {
      if (!gpu.unusable.empty()) continue;
      const Problem problem{.device = fmt::format("gpu:{}", gpu.index), .shape = {{"dims", {64, 256, 56, 56}}}};
      lines.push_back(fmt::format("{} at 64x256x56x56, NCHW to NHWC: {}", problem.device, to_string(choose(problem))));
    }
    return lines;
  }

 private:
  /// Types of one size share their entries, and so do all spellings of one order.
  void normalize(Problem& problem) const override {
    const Problem key = PermuteShape(permute_description(problem)).problem;
    problem.dtype = key.dtype;
    problem.attributes = key.attributes;
  }

  std::optional<std::string> check_knobs(const Machine& machine, const Problem& problem,
                                         const Config& config) const override {
    const PermuteDescription description = permute_description(problem);
    return vulkan::check_elementwise_knobs(gpu_of(machine, problem), PermuteShape(description).walk,
                                           description.element_bytes, config);
  }
};

}  // namespace

const Op& permute_op() {
  static const PermuteOp op;
  return op;
}

}  // namespace tftune
