// What the tuner does around every sample and check, whichever sampler takes them: it waits for the config's build,
// counts the time, and tells when a config runs for the first time.
#pragma once

#include <cmath>
#include <set>

#include "tftune/error.hpp"
#include "tune/search/search.hpp"

namespace tftune {

class TrackedSampler final : public Sampler {
 public:
  TrackedSampler(Sampler& inner, const SearchControl& control, SearchState& state)
      : inner_(inner), control_(control), state_(state) {
    under_load = inner.under_load;
  }

  double sample(const Config& config, double seconds) override {
    double cost = 0;
    track(config, Step::sample, [&] { cost = inner_.sample(config, seconds); });
    return cost;
  }
  void check(const Config& config) override {
    track(config, Step::check, [&] { inner_.check(config); });
  }
  void refresh() override {
    const Stopwatch watch(state_.spent.measuring_seconds);
    inner_.refresh();
  }
  void stop_at(double deadline) override { inner_.stop_at(deadline); }
  double now() override { return inner_.now(); }
  double on_clock(double seconds) const override { return inner_.on_clock(seconds); }
  std::optional<Conditions> take_conditions() override { return inner_.take_conditions(); }

 private:
  enum class Step { build, sample, check };

  void track(const Config& config, Step kind, const std::function<void()>& step) {
    if (control_.builder != nullptr) {
      const Stopwatch watch(state_.spent.building_seconds);
      // One slow build of a batch must leave time to measure the others.
      const auto worth_waiting = [&] { return now() < std::lerp(started_, control_.deadline(state_.best), 0.6); };
      const auto build = [&] { control_.builder->finish(config, worth_waiting); };
      const bool on_this_thread = control_.in_process && control_.builder->options().jobs == 1;
      on_this_thread ? announce(config, Step::build, build) : build();
    }
    const Stopwatch watch(state_.spent.measuring_seconds);
    ++state_.spent.samples;
    announce(config, kind, step);
  }

  void announce(const Config& config, Step kind, const std::function<void()>& step) {
    if (!control_.on_running) return step();
    const bool first = seen_.emplace(config, kind).second;
    if (first) control_.on_running(&config);
    try {
      step();
    } catch (const std::exception& thrown) {
      // A config that lost the GPU is left on record as running, like one that killed the process.
      const auto* const error = dynamic_cast<const Error*>(&thrown);
      control_.on_running(error != nullptr && error->kind() == ErrorKind::device_lost ? &config : nullptr);
      throw;
    }
    if (first) control_.on_running(nullptr);
  }

  Sampler& inner_;
  const SearchControl& control_;
  SearchState& state_;
  double started_ = inner_.now();
  std::set<std::pair<Config, Step>> seen_;
};

}  // namespace tftune
