// The interface through which search, confirmation and benchmarks time a problem. Tests give it a simulated clock.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

#include "tftune/tune.hpp"
#include "tune/measure/conditions.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Adds the seconds of its own life to a total.
class Stopwatch {
 public:
  explicit Stopwatch(double& total) : total_(total) {}
  ~Stopwatch() { total_ += steady_seconds() - start_; }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

 private:
  double& total_;
  double start_ = steady_seconds();
};

/// Long enough that the clock and a stray interrupt do not show, short enough that drift hits all sides alike.
constexpr double usual_sample_seconds = 1e-3;

/// One config crashed, hung, lost the device or gave a wrong answer. The sampler stays usable.
struct CandidateFailure : std::runtime_error {
  CandidateFailure(Config failed, const std::string& reason, Fault kind = Fault::run)
      : std::runtime_error(reason), config(std::move(failed)), fault(kind) {}
  static CandidateFailure wrong_result(const Config& failed, const std::string& what) {
    return {failed, what.empty() ? "wrong result" : "wrong result: " + what, Fault::wrong_result};
  }
  Evaluation evaluation() const { return {.config = config, .fault = fault, .reason = what()}; }

  Config config;
  Fault fault;
};

/// The user interrupted, or the budget ran out in the middle of a request.
struct Stopped : std::runtime_error {
  explicit Stopped(bool by_user) : std::runtime_error(by_user ? "interrupted" : "out of time"), interrupted(by_user) {}
  bool interrupted;
};

class Sampler {
 public:
  virtual ~Sampler() = default;

  /// Nanoseconds a call, over an untimed call and then about `seconds` of calls. Throws CandidateFailure.
  virtual double sample(const Config& config, double seconds) = 0;

  /// Throws CandidateFailure unless the config's output matches the reference.
  virtual void check(const Config& config) = 0;

  /// Moves to another process and newly allocated buffers.
  virtual void refresh() = 0;

  /// What is still unfinished at this time on the steady clock ends with Stopped, if it can be cut off.
  virtual void stop_at(double /*deadline*/) {}

  /// Seconds on a steady clock.
  virtual double now() = 0;

  /// How far that clock moves in so many seconds without a sample.
  virtual double on_clock(double seconds) const { return seconds; }

  /// The conditions since the last call. Nothing where the host's load does not bear on the samples, as on a GPU.
  virtual std::optional<Conditions> take_conditions() { return std::nullopt; }

  /// Whether what was measured under these conditions must not count.
  bool doubts(const std::optional<Conditions>& conditions) const {
    return conditions && conditions->disturbed() && !under_load;
  }

  bool under_load = false;  ///< The user has said that the machine's load is the deployment's own.
};

/// Samples a trial in this process.
class TrialSampler final : public Sampler {
 public:
  /// With `counts_samples`, the clock counts samples instead of seconds, for a budget that is a number of samples.
  TrialSampler(std::unique_ptr<Trial> trial, int threads, bool counts_samples = false)
      : trial_(std::move(trial)), threads_(threads), counts_samples_(counts_samples) {}

  double sample(const Config& config, double seconds) override;
  void check(const Config& config) override;
  void refresh() override {}
  void stop_at(double deadline) override { trial_->stop_at(deadline); }
  double now() override { return counts_samples_ ? samples_ : steady_seconds(); }
  double on_clock(double seconds) const override { return counts_samples_ ? 0 : seconds; }
  std::optional<Conditions> take_conditions() override {
    return counts_samples_ || trial_->timed_by_device() ? std::nullopt : std::optional(meter_.take());
  }

  Trial& trial() const { return *trial_; }

 private:
  std::unique_ptr<Trial> trial_;
  std::map<Config, Sampling> prepared_;
  int threads_;
  bool counts_samples_;
  double samples_ = 0;
  LoadMeter meter_;
};

/// One round: measure(side) for each of `sides` sides, in random order. The times come back by side.
template <class Measure>
std::vector<double> shuffled_round(size_t sides, std::mt19937_64& random, const Measure& measure) {
  std::vector<size_t> order(sides);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  std::vector<double> times(sides);
  for (const size_t side : order) times[side] = measure(side);
  return times;
}

}  // namespace tftune
