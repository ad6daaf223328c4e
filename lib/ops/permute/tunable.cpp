#include <fmt/format.h>

#include <algorithm>

#include "ops/permute/problem.hpp"
#include "vulkan/tunable_device.hpp"
#include "vulkan/tunable_strategy.hpp"

namespace tftune {
namespace {

double permute_bytes(const Problem& problem) {
  return 2.0 * checked_elements(problem.shape.at("dims"), "dims") * permute_description(problem).element_bytes;
}

class GpuPermuteTrial final : public Trial {
 public:
  GpuPermuteTrial(const Context& context, const Problem& problem)
      : problem_(problem),
        description_(permute_description(problem)),
        array_bytes_(vulkan::padded_bytes(permute_bytes(problem) / 2)),
        copies_(vulkan::gpu_rotation_copies(problem, permute_bytes(problem))),
        device_(context, problem),
        in_(device_.gpu(), copies_ * array_bytes_),
        out_(device_.gpu(), copies_ * array_bytes_) {
    device_.fill_random(in_, 1, vulkan::for_32_bits(0x7f7f7f7f, 0));  // No byte is the poison's.
  }

  Timer prepare(const Config& config) override {
    return device_.timer(permute_bytes(problem_), [this, plan = plan_for(config)](GpuCommands& commands) {
      const int64_t offset = turn_++ % copies_ * array_bytes_;
      plan.record(commands, in_.slice(offset, array_bytes_), out_.slice(offset, array_bytes_));
    });
  }

  std::optional<std::string> check(const Config& config) override {
    device_.run([&](GpuCommands& commands) {
      commands.fill(out_.slice(0, array_bytes_), vulkan::poison_word);
      plan_for(config).record(commands, in_, out_);
    });
    const int bytes = description_.element_bytes;
    const int64_t elements = checked_elements(description_.in.shape, "dims");
    if (const auto poisoned = device_.find_poison(out_, bytes, elements); !poisoned.empty()) {
      return fmt::format("element {} was not written", poisoned.front());
    }
    const std::vector<int64_t> indices = sample_indices(elements, 2 * kibi);
    std::vector<int64_t> sources(indices.size());
    std::ranges::transform(indices, sources.begin(), [&](int64_t index) { return source_of(index); });
    const std::vector<uint64_t> got = device_.sample(out_, bytes, indices);
    const std::vector<uint64_t> expected = device_.sample(in_, bytes, sources);
    const size_t wrong = std::ranges::mismatch(got, expected).in1 - got.begin();
    if (wrong == got.size()) return std::nullopt;
    return fmt::format("element {} is {:#x}, not {:#x}", indices[wrong], got[wrong], expected[wrong]);
  }

  std::vector<Timer> bandwidth_probes() override {
    return device_.copy_probes(problem_, permute_bytes(problem_), permute_bytes(problem_));
  }

 private:
  GpuPermutePlan plan_for(const Config& config) {
    return device_.while_busy(
        [&] { return GpuPermutePlan(device_.gpu(), description_, plan_options(problem_, config)); });
  }

  /// The input's element that belongs at `index` of the output, by way of its coordinates.
  int64_t source_of(int64_t index) const {
    const std::vector<int64_t>& dims = description_.in.shape;
    std::array<int64_t, max_tensor_rank> coordinates{};
    for (size_t place = dims.size(); place > 0; --place) {
      const int axis = description_.axes[place - 1];
      coordinates[axis] = index % dims[axis];
      index /= dims[axis];
    }
    int64_t source = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) source = source * dims[axis] + coordinates[axis];
    return source;
  }

  Problem problem_;
  PermuteDescription description_;
  int64_t array_bytes_;
  int64_t copies_;
  int64_t turn_ = 0;
  vulkan::TrialDevice device_;
  GpuBuffer in_;
  GpuBuffer out_;
};

class PermuteTunable final : public Tunable {
 public:
  const Op& op() const override { return permute_op(); }

  /// A ResNet's activations to channels-last and back, and a batch of images.
  std::vector<Problem> standard_problems(const Machine& machine, const Problem& base, Suite suite) const override {
    const int64_t batch = vulkan::on_hardware_gpu(machine, base) ? 64 : 2;
    std::vector<Problem> problems;
    const auto add = [&](const std::vector<int64_t>& dims, const char* perm) {
      problems.push_back(base);
      problems.back().shape = {{"dims", dims}};
      problems.back().attributes.try_emplace("perm", perm);
    };
    if (const auto perm = base.attributes.find("perm"); perm != base.attributes.end()) {
      // Equal extents, with as many axes as the order names and about as many elements as below.
      const std::string order = perm->second.substr(perm->second.find(':') + 1);
      const int64_t rank = std::clamp<int64_t>(std::ssize(order) - std::ranges::count(order, ','), 1, max_tensor_rank);
      if (rank != 4) {
        add(std::vector<int64_t>(rank, int64_t{1} << (batch > 2 ? 26 : 20) / rank), "");
        return problems;
      }
    }
    add({batch, 256, 56, 56}, "NCHW:NHWC");
    add({batch, 56, 56, 256}, "NHWC:NCHW");
    add({batch, 3, 224, 224}, "NCHW:NHWC");
    if (suite == Suite::bench) add({batch / 2, 512, 16, 64}, "BSHD:BHSD");
    return problems;
  }

  std::vector<Problem> test_problems(const std::string& /*device*/) const override {
    return {{.shape = {{"dims", {2, 3, 12, 35}}}, .attributes = {{"perm", "NCHW:NHWC"}}},
            {.dtype = "u8", .shape = {{"dims", {68, 136}}}},
            {.dtype = "bf16", .shape = {{"dims", {3, 5, 7, 16}}}, .attributes = {{"perm", "0213"}}}};
  }

  std::vector<Knob> space(const Machine& /*machine*/, const Problem& problem) const override {
    return vulkan::elementwise_space(PermuteShape(permute_description(problem)).walk);
  }

  std::vector<Config> seeds(const Machine& /*machine*/, const Problem& problem) const override {
    const PermuteDescription description = permute_description(problem);
    const PermuteShape shape(description);
    return vulkan::elementwise_seeds(shape.walk, shape.source.shape, description.element_bytes);
  }

  Work work(const Problem& problem) const override { return {.bytes = permute_bytes(problem)}; }

  double footprint_bytes(const Machine& /*machine*/, const Problem& problem) const override {
    return vulkan::gpu_footprint_bytes(problem, permute_bytes(problem));
  }

  Problem slice(const Problem& problem, double fraction) const override {
    return vulkan::sliced_problem(problem, fraction);
  }

  std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                              std::span<const int64_t> /*parts*/) const override {
    return std::make_unique<GpuPermuteTrial>(context, problem);
  }
};

}  // namespace

const Tunable& permute_tunable() {
  static const PermuteTunable tunable;
  return tunable;
}

}  // namespace tftune
