#include "base/fail.hpp"
#include "base/memory.hpp"
#include "base/threads.hpp"
#include "ops/adam/schedule.hpp"
#include "ops/adam/tune/shared.hpp"
#include "tune/measure/limit.hpp"

namespace tftune {
namespace {

class AdamTrial final : public Trial {
 public:
  AdamTrial(Context context, Problem problem, std::vector<int64_t> sizes)
      : context_(std::move(context)), problem_(std::move(problem)), sizes_(std::move(sizes)) {
    for (const int64_t size : sizes_) {
      starts_.push_back(starts_.back() + round_up(size, line_));
      state_starts_.push_back(state_starts_.back() + AdamStateLayout{round_up(size, line_)}.floats());
    }
    // The gap keeps equal indices out of one cache set, as a heap would.
    length_ = round_up(state_starts_.back() / 2, line_) + 13 * line_;
    copies_ = rotation_copies(context_.cpu(), problem_, 4.0 * width_ * length_);
    const int64_t bytes = 2 * copies_ * length_ * width_ + moments_gap_bytes;
    operands_ = operand_buffer("parameters, gradients", bytes);
    // How the optimizer lays out its own moments is up to each build.
    moments_ = owned_ ? Buffer(bytes) : operand_buffer("m, v", bytes);
    for (int64_t set = 0; set < copies_; ++set) reset(set);
  }

  Timer prepare(const Config& config) override {
    const auto schedule = std::make_shared<AdamSchedule>(make_schedule(config));
    return wall_timer([this, schedule] { step(*schedule, trial_adam_settings, rotation_.next(copies_)); });
  }

  std::optional<std::string> check(const Config& config) override {
    const AdamSchedule schedule = make_schedule(config);
    for (const bool decoupled : {false, true}) {
      AdamSettings checked = trial_adam_settings;
      checked.decoupled_decay = decoupled;
      // The update is in place, so no poison is needed: a skipped element keeps its old value and fails the check.
      reset(0);
      step(schedule, checked, 0);
      for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
        for (const int64_t index :
             sample_indices(sizes_[tensor], std::max<int64_t>(64, 16 * kibi / std::ssize(sizes_)))) {
          if (auto fault = check_element(checked, tasks_[tensor], index, schedule.interleaved())) {
            return fmt::format("element {} of tensor {}: {}", index, tensor, *fault);
          }
        }
      }
    }
    return std::nullopt;
  }

  /// In mixed precision the stream that is read is the gradients and the copy, which is a little less than a step does.
  std::vector<Timer> bandwidth_probes() override {
    return update_probes(context_, problem_.threads, starts_.back() * width_ / 4, [this] {
      const int64_t set = rotation_.next(copies_);
      const auto floats = [&](size_t which) { return reinterpret_cast<float*>(array(set, which)); };
      return UpdateStreams{floats(gradients), {floats(parameters), floats(m), floats(v)}};
    });
  }

 private:
  using enum adam_array::Place;

  /// Padding before m, against cache set conflicts: both buffers may start on a huge page.
  static constexpr int64_t moments_gap_bytes = 43 * cache_line_bytes;

  /// Owned moments take the room of m and v. The 16-bit copy follows the gradients.
  std::byte* array(int64_t set, size_t which) const {
    if (which == copy) return array(set, gradients) + 2 * length_;
    return (which < m ? operands_.as<std::byte>() : moments_.as<std::byte>() + moments_gap_bytes) +
           (2 * set + static_cast<int64_t>(which % 2)) * length_ * width_;
  }

  bool has(size_t which) const { return which != max_v && widths_[which] > 0; }

  /// Gradients are positive, so m is too, and the state is valid whichever layout reads it next.
  uint32_t initial(size_t which, int64_t index) const {
    return adam_bits(precision_, which, random_value(index, which, which == parameters ? -1 : 0.1F, 1));
  }

  void reset(int64_t set) {
    for (size_t which = 0; which < count; ++which) {
      if (!has(which)) continue;
      if (widths_[which] == 4) {
        fill_random({reinterpret_cast<float*>(array(set, which)), static_cast<size_t>(length_)}, which,
                    which == parameters ? -1 : 0.1F, 1, problem_.threads);
        continue;
      }
      auto* const shorts = reinterpret_cast<uint16_t*>(array(set, which));
      parallel_parts(length_ < 16 * kibi ? 1 : problem_.threads, length_, [&](Range range) {
        for (int64_t index = range.begin; index < range.end; ++index) shorts[index] = initial(which, index);
      });
    }
  }

  AdamSchedule make_schedule(const Config& config) const {
    return {context_, sizes_, owned_, plan_options(problem_, config), precision_};
  }

  void step(const AdamSchedule& schedule, const AdamSettings& used, int64_t set) {
    const AdamCoefficients coefficients = adam_coefficients(used, trial_adam_step);
    ++steps_;
    for (size_t tensor = 0; tensor < sizes_.size(); ++tensor) {
      AdamTask& task = tasks_[tensor] = {{}, sizes_[tensor], coefficients, precision_, steps_};
      for (size_t which = 0; which < count; ++which) {
        if (has(which)) task.arrays[which] = array(set, which) + starts_[tensor] * widths_[which];
      }
      if (!owned_) continue;
      task.arrays[m] = array(set, m) + 4 * state_starts_[tensor];
      task.arrays[v] = task.arrays[m] + 4 * AdamStateLayout{sizes_[tensor], schedule.interleaved()}.v_start();
    }
    schedule.run(tasks_);
  }

  std::optional<std::string> check_element(const AdamSettings& used, const AdamTask& task, int64_t index,
                                           bool interleaved) const {
    AdamElement before{}, after{};
    for (size_t which = 0; which < count; ++which) {
      if (!has(which)) continue;
      const bool moment = which == m || which == v;
      const int64_t width = widths_[which];
      const std::byte* element = task.arrays[which] + width * AdamStateLayout{0, interleaved && moment}.offset(index);
      const size_t first = moment ? m : which;
      const int64_t place = (element - array(0, first)) / width;
      before[which] = initial(first + place / length_, place % length_);
      std::memcpy(&after[which], element, width);
    }
    return adam_fault(used, precision_, before, after);
  }

  Context context_;
  Problem problem_;
  std::vector<int64_t> sizes_;
  bool owned_ = problem_.attributes.at("state") == "owned";
  AdamPrecision precision_ = adam_precision(problem_);
  AdamArrays<int64_t> widths_ = adam_widths(precision_);
  int64_t width_ = widths_[parameters];
  int64_t line_ = cache_line_bytes / width_;
  std::vector<int64_t> starts_{0};
  std::vector<int64_t> state_starts_{0};
  std::vector<AdamTask> tasks_ = std::vector<AdamTask>(sizes_.size());
  int64_t length_;  ///< Of each array, in elements.
  int64_t copies_;
  int64_t steps_ = 0;
  Rotation rotation_;
  Buffer operands_;
  Buffer moments_;
};

}  // namespace

std::unique_ptr<Trial> open_cpu_adam_trial(const Context& context, const Problem& problem, std::vector<int64_t> sizes) {
  return std::make_unique<AdamTrial>(context, problem, std::move(sizes));
}

}  // namespace tftune
