
#include <algorithm>
#include <bit>

#include "ops/adam/tune/shared.hpp"
#include "tune/measure/trial_device.hpp"

namespace tftune {
namespace {

class GpuAdamTrial final : public Trial {
 public:
  GpuAdamTrial(const Context& context, const Problem& problem, std::vector<int64_t> sizes)
      : problem_(problem), sizes_(std::move(sizes)), device_(context, problem) {
    for (const int64_t size : sizes_) starts_.push_back(starts_.back() + vulkan::padded_bytes(4 * size));
    // Each copy needs a plan, and each plan an upload. Only tiny problems, which are launch-bound, would need more.
    copies_ = std::min<int64_t>(vulkan::gpu_rotation_copies(problem, gpu_adam_bytes(problem)), 64);
    for (GpuBuffer& array : arrays_) array = GpuBuffer(device_.gpu(), copies_ * starts_.back());
    reset();
  }

  Timer prepare(const Config& config) override {
    std::vector<GpuAdamPlan> plans;
    for (int64_t copy = 0; copy < copies_; ++copy) plans.push_back(plan_for(config, copy));
    return device_.timer(28.0 * dimension(problem_, "n"), [this, plans](GpuCommands& commands) {
      plans[turn_++ % copies_].record(commands, trial_adam_settings, trial_adam_step);
    });
  }

  std::optional<std::string> check(const Config& config) override {
    std::vector<int64_t> indices;
    for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
      for (const int64_t index : sample_indices(sizes_[tensor], std::max<int64_t>(8, kibi / std::ssize(sizes_)))) {
        indices.push_back(starts_[tensor] / 4 + index);
      }
    }
    const GpuAdamPlan plan = plan_for(config, 0);
    for (const bool decoupled : {false, true}) {
      AdamSettings checked = trial_adam_settings;
      checked.decoupled_decay = decoupled;
      // The update is in place, so no poison is needed: a skipped element keeps its old value and fails the check.
      reset();
      if (initial_.front().empty()) initial_ = sample(indices);
      device_.run([&](GpuCommands& commands) { plan.record(commands, checked, trial_adam_step); });
      const Sample stepped = sample(indices);
      for (size_t at = 0; at < indices.size(); ++at) {
        const auto element = [&](const Sample& of) { return AdamElement{of[0][at], of[2][at], of[3][at]}; };
        if (auto fault = adam_fault(checked, initial_[1][at], element(initial_), element(stepped))) {
          return fmt::format("element {}: {}", indices[at], *fault);
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override {
    return device_.copy_probes(problem_, 28.0 * dimension(problem_, "n"), 16.0 * dimension(problem_, "n"));
  }

 private:
  /// Parameters, gradients, m and v.
  using Sample = std::array<std::vector<float>, 4>;

  /// Values from 0.125 to 0.5, and parameters of either sign.
  void reset() {
    for (uint32_t array = 0; array < 4; ++array) {
      device_.fill_random(arrays_[array], array, vulkan::for_32_bits(array == 0 ? 0x80ffffff : 0x00ffffff, 0x3e000000));
    }
  }

  Sample sample(std::span<const int64_t> indices) {
    Sample values;
    for (size_t array = 0; array < 4; ++array) {
      for (const uint64_t bits : device_.sample(arrays_[array], 4, indices)) {
        values[array].push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
      }
    }
    return values;
  }

  GpuAdamPlan plan_for(const Config& config, int64_t copy) {
    std::vector<GpuAdamTensor> tensors;
    for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
      const auto part = [&](size_t array) {
        return arrays_[array].slice(copy * starts_.back() + starts_[tensor], 4 * sizes_[tensor]);
      };
      tensors.push_back({part(0), part(1), part(2), part(3)});
    }
    return device_.while_busy([&] { return GpuAdamPlan(device_.gpu(), tensors, plan_options(problem_, config)); });
  }

  Problem problem_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> starts_{0};  ///< In bytes.
  int64_t copies_;
  int64_t turn_ = 0;
  vulkan::TrialDevice device_;
  std::array<GpuBuffer, 4> arrays_;
  Sample initial_;
};

}  // namespace

double gpu_adam_bytes(const Problem& problem) {
  return 16.0 * dimension(problem, "n") + 4.0 * vulkan::padded_bytes(1) * dimension(problem, "tensors");
}

std::unique_ptr<Trial> open_gpu_adam_trial(const Context& context, const Problem& problem, std::vector<int64_t> sizes) {
  return std::make_unique<GpuAdamTrial>(context, problem, std::move(sizes));
}

}  // namespace tftune
