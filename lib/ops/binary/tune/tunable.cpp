#include <algorithm>

#include "ops/binary/problem.hpp"
#include "ops/binary/tune/trials.hpp"
#include "ops/elementwise/tune/space.hpp"
#include "tune/measure/trial_device.hpp"

namespace tftune {
namespace {

class BinaryTunable final : public vulkan::ElementwiseTunable {
 public:
  const Op& op() const override { return binary_op(); }

  /// Squares, so that they suit any pattern. With the lookup's cut-off, they serve every size from 16Ki up.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base) const override {
    const bool real_gpu = vulkan::on_hardware_gpu(machine, base);
    const int64_t largest = real_gpu ? 8 * kibi : 2 * kibi;
    std::vector<Problem> problems;
    const auto add = [&](const char* pattern, int64_t side) {
      problems.push_back(base);
      problems.back().shape = {{"dims", {side, side}}};
      problems.back().attributes.try_emplace("b", pattern);
    };
    for (const int64_t side : {64, 256, 1024, 2048, 8192}) {
      if (side <= largest) add("contiguous", side);
    }
    if (base.attributes.contains("a") || base.attributes.contains("b")) return problems;
    for (const char* pattern : {"row", "transposed"}) {
      if (real_gpu) add(pattern, kibi);
      add(pattern, largest);
    }
    return problems;
  }

  std::vector<Knob> space(const Machine& machine, const Problem& problem) const override {
    const Walk walk = BinaryShape(binary_description(problem)).walk;
    if (on_gpu(problem)) return vulkan::elementwise_space(walk);
    std::vector<Knob> knobs{{"block", {256, 1024, 4096, 16384, 65536, 262144}}, threads_knob(machine, problem)};
    if (walk.cross_axis()) knobs.push_back({"tile_rows", {16, 32, 64, 128, 256}});
    return knobs;
  }

  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    if (!on_gpu(problem)) return {};
    const BinaryDescription description = binary_description(problem);
    const BinaryShape shape(description);
    return vulkan::elementwise_seeds(shape.walk, shape.out_shape, size_of(description.dtype));
  }

  Work work(const Problem& problem) const override { return {.bytes = binary_bytes(problem)}; }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return open_binary_trial(context, problem);
  }
};

}  // namespace

const Tunable& binary_tunable() {
  static const BinaryTunable tunable;
  return tunable;
}

}  // namespace tftune
