// A Trial runs one problem under any config, on data of its own, and checks the results.
#pragma once

#include <chrono>

#include "base/memory.hpp"
#include "problem/op.hpp"
#include "tftune/context.hpp"

namespace tftune {

/// One call's least traffic to memory (read plus written) and its floating-point operations.
struct Work {
  double bytes = 0;
  double flops = 0;          ///< 0 where the CPU's FMA peak is not a relevant limit.
  double peak_over_fma = 1;  ///< For a method that does not multiply: its best rate as a multiple of the FMA peak.
};

/// Makes that many calls in a row and returns the nanoseconds that they took together.
using Timer = std::function<double(int64_t calls)>;

/// A Timer on the wall clock.
template <class Call>
Timer wall_timer(Call call) {
  return [call](int64_t calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t made = 0; made < calls; ++made) call();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  };
}

/// For a timer whose calls do more or less work than the call that it stands for.
inline Timer scaled_timer(double scale, Timer timer) {
  return [scale, timer = std::move(timer)](int64_t calls) { return scale * timer(calls); };
}

/// Nanoseconds a call, over about that many seconds of calls.
using Sampling = std::function<double(double seconds)>;

/// Times batches of calls, and learns how many calls fill a sample.
Sampling in_batches(Timer timer);

/// Private inputs and outputs for one problem. All configs run on the same buffers, through the plans that users get.
class Trial {
 public:
  virtual ~Trial() = default;

  /// The timer is valid while the trial lives. For a cold problem each call moves on to data that is not cached.
  virtual Timer prepare(const Config& config) = 0;

  /// Runs once on poisoned outputs and compares with a reference that shares no code with the kernels. Says what is
  /// wrong; nothing if all is right. Large outputs are sampled, edges included, and searched whole for poison.
  virtual std::optional<std::string> check(const Config& config) = 0;

  /// For a kernel that has to be compiled for each config. Throws CandidateFailure.
  virtual void build(const Config& /*config*/) {}

  /// Builds the config alone, and says how many builds like that one had best run at once.
  virtual size_t fitting_jobs(const Config& /*config*/) { return 1; }

  /// As Sampler::stop_at, for a trial that can cut a sample off.
  virtual void stop_at(double /*deadline*/) {}

  /// Whether the times come from a GPU's clock, on which the host's load has no bearing.
  virtual bool timed_by_device() const { return false; }

  /// Ways to move this problem's bytes without computing, each timed as if for one call. The fastest is the
  /// bandwidth limit at this working set.
  virtual std::vector<Timer> bandwidth_probes() { return {}; }

  /// How the config is sampled: in batches, on as many of the `threads` as it uses. Valid while the trial lives.
  virtual Sampling sampling(const Config& config, int threads);
};

/// The options with which a trial asks for the plan of exactly this problem and config.
inline PlanOptions plan_options(const Problem& problem, const Config& config) {
  return {.config = config, .threads = problem.threads, .cache = problem.cache};
}

/// How many copies of `bytes` of weights or state a trial rotates through: one when hot, else enough to exceed twice
/// the CPU's total cache size.
int64_t rotation_copies(const CpuInfo& cpu, const Problem& problem, double bytes);

/// Uninitialised memory for a trial's input or output, as opposed to state that a plan lays out for itself. In a gate
/// between two builds, both get the same pages for the same name and size, and each fills them. So a name must change
/// when its array's meaning does. Only a trial's constructor gets shared pages.
Buffer operand_buffer(const std::string& name, int64_t bytes);

template <class T>
std::span<T> elements_of(const Buffer& buffer) {
  return {buffer.as<T>(), buffer.bytes() / sizeof(T)};
}

/// Counts the calls of a trial that rotates through copies of its data. The two builds of a gate share the counter,
/// because a copy that the other build has just used would still be cached.
class Rotation {
 public:
  Rotation() { *turns_.as<int64_t>() = 0; }

  /// The copy for the next call.
  int64_t next(int64_t copies) { return (*turns_.as<int64_t>())++ % copies; }

 private:
  Buffer turns_ = operand_buffer("turns", sizeof(int64_t));
};

/// Seeded values in [low, high), quick enough for gigabytes. Threads touch the pages that they will later use.
void fill_random(std::span<float> values, uint32_t seed, float low = -1, float high = 1, int threads = 1);

/// The value that fill_random puts at `index`, for a reference that needs an input after it was overwritten.
float random_value(int64_t index, uint32_t seed, float low = -1, float high = 1);

/// Every index of [0, size) if there are at most `most`; else that many, the first and last few among them.
std::vector<int64_t> sample_indices(int64_t size, int64_t most);

}  // namespace tftune
