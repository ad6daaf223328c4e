#include <algorithm>

#include "ops/elementwise/tune/space.hpp"
#include "ops/permute/problem.hpp"
#include "ops/permute/tune/trials.hpp"
#include "tune/measure/trial_device.hpp"

namespace tftune {
namespace {

class PermuteTunable final : public vulkan::ElementwiseTunable {
 public:
  const Op& op() const override { return permute_op(); }

  /// A ResNet's activations to channels-last and back, and a batch of images.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base) const override {
    const int64_t batch = !on_gpu(base) ? 8 : vulkan::on_hardware_gpu(machine, base) ? 64 : 2;
    const auto permuting = [&](const std::vector<int64_t>& dims, const char* perm) {
      return with_shape(base, {{"dims", dims}}, {{"perm", perm}});
    };
    if (const auto perm = base.attributes.find("perm"); perm != base.attributes.end()) {
      // Equal extents, with as many axes as the order names and about as many elements as below.
      const std::string order = perm->second.substr(perm->second.find(':') + 1);
      const int64_t rank = std::clamp<int64_t>(std::ssize(order) - std::ranges::count(order, ','), 1, max_tensor_rank);
      const int64_t extent = int64_t{1} << (batch > 8 ? 26 : batch > 2 ? 22 : 20) / rank;
      if (rank != 4) return {with_shape(base, {{"dims", std::vector<int64_t>(rank, extent)}})};
    }
    return {permuting({batch, 256, 56, 56}, "NCHW:NHWC"), permuting({batch, 56, 56, 256}, "NHWC:NCHW"),
            permuting({batch, 3, 224, 224}, "NCHW:NHWC"), permuting({batch / 2, 512, 16, 64}, "BSHD:BHSD")};
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    if (on_gpu(problem)) return vulkan::elementwise_space(PermuteShape(permute_description(problem)).walk);
    return {{"block_bytes", {8 * kibi, 16 * kibi, 32 * kibi, 64 * kibi, 128 * kibi, 256 * kibi, 512 * kibi}},
            {"run_bytes", {64, 128, 256, 512, 1024, 2048, 4096}},
            {"stores", {"direct", "staged", "streaming"}},
            {"prefetch", {0, 1}},
            threads_knob(machine, problem)};
  }

  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    // One seed each for data in a core's private caches, in a shared cache and in memory.
    if (!on_gpu(problem)) {
      return {{{"stores", "direct"}, {"prefetch", 0}, {"run_bytes", 1024}},
              {{"stores", "staged"}, {"prefetch", 1}, {"run_bytes", 1024}},
              {{"stores", "streaming"}, {"prefetch", 1}, {"run_bytes", 256}},
              {{"stores", "streaming"}, {"prefetch", 1}, {"run_bytes", 1024}}};
    }
    const PermuteDescription description = permute_description(problem);
    const PermuteShape shape(description);
    return vulkan::elementwise_seeds(shape.walk, shape.source.shape, description.element_bytes);
  }

  Work work(const Problem& problem) const override { return {.bytes = permute_bytes(problem)}; }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_permute_trial(context, problem);
  }
};

}  // namespace

const Tunable& permute_tunable() {
  static const PermuteTunable tunable;
  return tunable;
}

}  // namespace tftune
