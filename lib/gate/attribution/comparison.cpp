#include "gate/attribution/comparison.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "gate/attribution/function_names.hpp"

namespace tftune {
namespace {

constexpr size_t most_grown_functions = 3;
constexpr double least_part_of_regression = 0.15;

/// How much a function's time differs between two processes of one program, beyond the noise of sampling.
constexpr double function_scatter = 0.04;

double weighted_sum(const WeightedRecordings& recordings, double PerfRecording::*member) {
  double sum = 0;
  for (const auto& [weight, recording] : recordings) sum += weight * recording.*member;
  return sum;
}

/// The sampled seconds of some code on each side.
struct SampledTime {
  std::array<double, 2> seconds{};
  std::array<double, 2> variance{};

  void operator+=(const SampledTime& more) {
    for (const size_t side : {0, 1}) {
      seconds[side] += more.seconds[side];
      variance[side] += more.variance[side];
    }
  }

  /// In the units that a second of each side is worth.
  double growth(const std::array<double, 2>& worth) const { return worth[1] * seconds[1] - worth[0] * seconds[0]; }

  /// The growth in standard errors.
  double certainty(const std::array<double, 2>& worth) const {
    return growth(worth) / std::sqrt(worth[0] * worth[0] * variance[0] + worth[1] * worth[1] * variance[1] +
                                     std::pow(function_scatter * worth[0] * seconds[0], 2));
  }
};

class SampleComparison {
 public:
  SampleComparison(const std::array<WeightedRecordings, 2>& sides, const Round& times, Perf& perf)
      : times_{times.baseline_ns, times.candidate_ns}, gives_callers_(perf.gives_callers()) {
    add_samples(sides, perf);
    for (const size_t side : {0, 1}) {
      const auto sum = [&](double PerfRecording::*member) { return std::max(weighted_sum(sides[side], member), 0.0); };
      const double user = std::max(all_.seconds[side], shortest_sample_period);
      const double running = std::max(sum(&PerfRecording::running_seconds), user);
      const double whole = running + sum(&PerfRecording::waiting_seconds);
      ns_[side] = times_[side] / whole;
      share_[side] = 1 / user;
      kernel_[side] = (running - user) / whole;
      waiting_[side] = 1 - running / whole;
      threads_[side] = sum(&PerfRecording::ready_seconds) / sum(&PerfRecording::awake_seconds);
    }
    charge_callers();
    explain();
  }

  Explanation result(bool repeated) const {
    return {result_, inside_ns_ + (repeated ? outside_ns_ : 0) > 0.6 * regression_ns()};
  }

 private:
  double regression_ns() const { return times_[1] - times_[0]; }
  void remark(const std::string& text) { add_remark(result_.note, text); }

  void add_samples(const std::array<WeightedRecordings, 2>& sides, Perf& perf) {
    std::array<std::set<CallStack>, 2> stacks;
    for (const size_t side : {0, 1}) {
      for (const auto& weighted : sides[side]) {
        for (const auto& sample : weighted.second.samples) stacks[side].insert(sample.first);
      }
    }
    const std::map<CallStack, SampleOwner> owners = owners_of(stacks, perf);
    for (const size_t side : {0, 1}) {
      for (const auto& [weight, recording] : sides[side]) {
        for (const auto& [stack, count] : recording.samples) {
          SampledTime time;
          time.seconds[side] = weight * count * recording.period_seconds;
          time.variance[side] = count * recording.period_seconds * recording.period_seconds;
          samples_.emplace_back(owners.at(stack), time);
          all_ += time;
        }
      }
    }
  }

  /// The totals by that part of their owners, of all samples or of one function's, with the largest growth first.
  std::vector<std::pair<std::string, SampledTime>> ranked(std::string SampleOwner::*part,
                                                          const std::string& function = "") const {
    std::map<std::string, SampledTime> totals;
    for (const auto& [owner, time] : samples_) {
      if (function.empty() || owner.function == function) totals[owner.*part] += time;
    }
    std::vector<std::pair<std::string, SampledTime>> order(totals.begin(), totals.end());
    std::ranges::sort(order, {}, [&](const auto& total) { return -total.second.growth(ns_); });
    return order;
  }

  bool has_grown(const SampledTime& time) const {
    return time.growth(ns_) > least_part_of_regression * regression_ns() && time.certainty(ns_) > 3;
  }

  /// A helper that grew under one caller, and not under the others, has not changed: that caller uses it more.
  void charge_callers() {
    for (const auto& [function, time] : ranked(&SampleOwner::function)) {
      if (!has_grown(time)) continue;
      const auto [caller, part] = ranked(&SampleOwner::caller, function).front();
      if (caller.empty() || part.growth(ns_) < 0.75 * time.growth(ns_) || part.seconds[0] >= 0.5 * time.seconds[0])
        continue;
      for (auto& sample : samples_) {
        if (sample.first.function == function && sample.first.caller == caller)
          sample.first = {.function = caller, .callee = function};
      }
    }
  }

  /// In standard errors. A large share hardly moves, and the rest shows its change better.
  double share_growth(const SampledTime& time) const {
    if (time.seconds[0] * share_[0] < 0.5) return time.certainty(share_);
    SampledTime rest;
    for (const size_t side : {0, 1}) {
      rest.seconds[side] = all_.seconds[side] - time.seconds[side];
      rest.variance[side] = all_.variance[side] - time.variance[side] + std::pow(shortest_sample_period, 2);
    }
    return -rest.certainty(share_);
  }

  /// Set-up that stays in the samples seems to grow with the time of an iteration, but its share does not. Nor may
  /// that of a function that is most of the benchmark, which is therefore named if no other share grew.
  bool is_cause(const SampledTime& time) const {
    const auto stands_out = [&](const SampledTime& one) { return has_grown(one) && share_growth(one) > 2.5; };
    return stands_out(time) ||
           (has_grown(time) && share_growth(time) > -2 && time.growth(ns_) > 0.5 * regression_ns() &&
            std::ranges::none_of(ranked(&SampleOwner::function),
                                 [&](const auto& one) { return stands_out(one.second); }));
  }

  void explain() {
    if (threads_[0] > threads_[1] * std::max(1.3, std::sqrt(times_[1] / times_[0]))) {
      outside_ns_ = regression_ns();
      return remark(fmt::format("it keeps {:.1f} threads busy, and the baseline {:.1f}", threads_[1], threads_[0]));
    }
    name_functions([&](const SampleOwner& owner, const SampledTime& time) {
      if (owner.function != go_collector) return is_cause(time);
      if (is_cause(time)) remark("the garbage collector has more work");
      return false;
    });
    explain_outside(waiting_, "waiting, as for a sleep, a lock or I/O");
    explain_outside(kernel_, "in the kernel, as for system calls or page faults");
    if (inside_ns_ + outside_ns_ == 0) {
      name_functions([&](const SampleOwner& owner, const SampledTime& time) {
        return !owner.is_library && time.growth(ns_) > 0 && share_growth(time) > 4;
      });
      remark(inside_ns_ > 0 ? "this is a small part of the added time, unless most of a run is not timed"
                            : "no function's time grew by more than the noise of sampling");
    }
    double in_python = 0;
    for (const auto& [owner, time] : samples_) in_python += owner.in_python ? time.seconds[1] : 0;
    if (in_python > 0.5 * all_.seconds[1] && outside_ns_ == 0)
      remark("only C functions show: Python's own need Python 3.12 or later, and a kernel that gives perf call stacks");
  }

  void name_functions(const std::function<bool(const SampleOwner&, const SampledTime&)>& counts) {
    for (const auto& [function, time] : ranked(&SampleOwner::function)) {
      const SampleOwner& owner =
          std::ranges::find(samples_, function, [](const auto& sample) { return sample.first.function; })->first;
      if (!counts(owner, time) || result_.functions.size() == most_grown_functions) continue;
      inside_ns_ += time.growth(ns_);
      if (function == unnamed_program) {
        remark("to see the program's functions, build it with symbols: no strip, and no -s for the linker");
        continue;
      }
      if (result_.functions.empty()) qualify(owner, time);
      result_.functions.push_back(
          {function, std::max(ns_[0] * time.seconds[0], 0.0), std::max(ns_[1] * time.seconds[1], 0.0)});
    }
  }

  void explain_outside(const std::array<double, 2>& shares, const char* where) {
    if (inside_ns_ > 0.5 * regression_ns()) return;
    const double growth = shares[1] * times_[1] - shares[0] * times_[0];
    if (growth < 0.5 * regression_ns() || (shares[1] < shares[0] + 0.04 && shares[1] < 0.5)) return;
    outside_ns_ += growth;
    remark(fmt::format("most of the added time is spent {}", where));
  }

  /// What else there is to say of the first function.
  void qualify(const SampleOwner& owner, const SampledTime& time) {
    const std::string& function = owner.function;
    const auto [callee, part] = ranked(&SampleOwner::callee, function).front();
    if (owner.in_python) return;
    if (function.starts_with('[')) {
      remark(fmt::format("to see the functions in {}, build or install it with symbols", function));
    } else if (owner.is_library && !gives_callers_) {
      remark(fmt::format("to see what calls {}, run as a user to whom the kernel gives call stacks", function));
    } else if (!callee.empty() && part.growth(ns_) > 0.5 * time.growth(ns_)) {
      remark(fmt::format("{} grew mostly in its calls of {}", function, callee));
    }
  }

  std::array<double, 2> times_;
  bool gives_callers_;
  std::vector<std::pair<SampleOwner, SampledTime>> samples_;
  SampledTime all_;
  std::array<double, 2> ns_{}, share_{};        ///< What a sampled second is of an iteration, and of all samples.
  std::array<double, 2> kernel_{}, waiting_{};  ///< Shares of the time.
  std::array<double, 2> threads_{};             ///< That want a CPU, on average.
  Attribution result_;
  double inside_ns_ = 0, outside_ns_ = 0;  ///< The growth that is put down to functions, and to anything else.
};

}  // namespace

Explanation compare_samples(const std::array<WeightedRecordings, 2>& sides, const Round& times, Perf& perf,
                            bool repeated) {
  return SampleComparison(sides, times, perf).result(repeated);
}

}  // namespace tftune
