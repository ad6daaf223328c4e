#include <algorithm>

#include "ops/adam/tune/shared.hpp"
#include "tune/measure/trial_device.hpp"

namespace tftune {
namespace {

class GpuAdamTrial final : public Trial {
 public:
  GpuAdamTrial(const Context& context, const Problem& problem, std::vector<int64_t> sizes)
      : problem_(problem), sizes_(std::move(sizes)), device_(context, problem) {
    const int64_t narrowest = widths_[adam_array::gradients];
    for (const int64_t size : sizes_)
      starts_.push_back(starts_.back() + vulkan::padded_bytes(narrowest * size) / narrowest);
    // Each copy needs a plan, and each plan an upload. Only tiny problems, which are launch-bound, would need more.
    copies_ = std::min<int64_t>(vulkan::gpu_rotation_copies(problem, gpu_adam_bytes(problem)), 64);
    widths_[adam_array::max_v] = 0;
    for (size_t array = 0; array < adam_array::count; ++array) {
      if (widths_[array] > 0) arrays_[array] = GpuBuffer(device_.gpu(), copies_ * starts_.back() * widths_[array]);
    }
    reset();
  }

  Timer prepare(const Config& config) override {
    std::vector<GpuAdamPlan> plans;
    for (int64_t copy = 0; copy < copies_; ++copy) plans.push_back(plan_for(config, copy));
    return device_.timer(adam_traffic_bytes(problem_) * dimension(problem_, "n"), [this, plans](GpuCommands& commands) {
      plans[turn_++ % copies_].record(commands, trial_adam_settings, trial_adam_step);
    });
  }

  std::optional<std::string> check(const Config& config) override {
    std::vector<int64_t> indices;
    for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
      for (const int64_t index : sample_indices(sizes_[tensor], std::max<int64_t>(8, kibi / std::ssize(sizes_)))) {
        indices.push_back(starts_[tensor] + index);
      }
    }
    const GpuAdamPlan plan = plan_for(config, 0);
    for (const bool decoupled : {false, true}) {
      AdamSettings checked = trial_adam_settings;
      checked.decoupled_decay = decoupled;
      // The update is in place, so no poison is needed: a skipped element keeps its old value and fails the check.
      reset();
      if (initial_.empty()) initial_ = sample(indices);
      device_.run([&](GpuCommands& commands) { plan.record(commands, checked, trial_adam_step); });
      const std::vector<AdamElement> stepped = sample(indices);
      for (size_t at = 0; at < indices.size(); ++at) {
        if (auto fault = adam_fault(checked, precision_, initial_[at], stepped[at])) {
          return fmt::format("element {}: {}", indices[at], *fault);
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Timer> bandwidth_probes() override {
    const double n = dimension(problem_, "n");
    return device_.copy_probes(adam_traffic_bytes(problem_) * n, adam_element_bytes(problem_) * n);
  }

 private:
  /// Values from 0.125 to 0.5, and parameters of either sign.
  void reset() {
    for (uint32_t array = 0; array < adam_array::count; ++array) {
      if (widths_[array] == 0) continue;
      const uint32_t repeat = widths_[array] == 2 ? 0x10001 : 1;
      const uint32_t least = adam_bits(precision_, array, 0.125F);
      const uint32_t span = adam_bits(precision_, array, 0.5F) - least - 1;
      const uint32_t sign = array == adam_array::parameters ? adam_bits(precision_, array, -0.0F) : 0;
      device_.fill_random(arrays_[array], array, vulkan::for_32_bits((span | sign) * repeat, least * repeat));
    }
  }

  std::vector<AdamElement> sample(std::span<const int64_t> indices) {
    std::vector<AdamElement> elements(indices.size());
    for (size_t array = 0; array < adam_array::count; ++array) {
      if (widths_[array] == 0) continue;
      const std::vector<uint64_t> bits = device_.sample(arrays_[array], static_cast<int>(widths_[array]), indices);
      for (size_t at = 0; at < indices.size(); ++at) elements[at][array] = static_cast<uint32_t>(bits[at]);
    }
    return elements;
  }

  GpuAdamPlan plan_for(const Config& config, int64_t copy) {
    std::vector<GpuAdamTensor> tensors;
    for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
      const auto part = [&](size_t array) {
        const int64_t width = widths_[array];
        return width == 0
                   ? GpuBuffer()
                   : arrays_[array].slice(width * (copy * starts_.back() + starts_[tensor]), width * sizes_[tensor]);
      };
      tensors.push_back({part(0), part(1), part(2), part(3), part(4), part(5)});
    }
    return device_.plan<GpuAdamPlan>(tensors, config, precision_);
  }

  Problem problem_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> starts_{0};  ///< In elements.
  int64_t copies_;
  int64_t turn_ = 0;
  vulkan::TrialDevice device_;
  AdamPrecision precision_ = adam_precision(problem_);
  AdamArrays<int64_t> widths_ = adam_widths(precision_);
  AdamArrays<GpuBuffer> arrays_;
  std::vector<AdamElement> initial_;
};

}  // namespace

double gpu_adam_bytes(const Problem& problem) {
  return 1.0 * adam_element_bytes(problem) * dimension(problem, "n") +
         8.0 * vulkan::padded_bytes(1) * dimension(problem, "tensors");
}

std::unique_ptr<Trial> open_gpu_adam_trial(const Context& context, const Problem& problem, std::vector<int64_t> sizes) {
  return std::make_unique<GpuAdamTrial>(context, problem, std::move(sizes));
}

}  // namespace tftune
