// The tuner's side of an op: what to try, on which inputs, and how to know that the answer is right.
// A deployment links none of this.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "core/memory.hpp"
#include "core/op.hpp"
#include "profile/profile.hpp"
#include "tftune/context.hpp"

namespace tftune {

class Sampler;

/// The values to try for one knob. Numbers ascend, so that neighbours in the list behave alike.
struct Knob {
  std::string name;
  std::vector<Config::mapped_type> values;
};

/// One call's least traffic to memory (read plus written) and its floating-point operations.
struct Work {
  double bytes = 0;
  double flops = 0;          ///< 0 where the CPU's FMA peak is no limit worth showing.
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

/// Private inputs and outputs for one problem. All configs run on the same buffers, through the plans that users get.
class Trial {
 public:
  virtual ~Trial() = default;

  /// The timer is valid while the trial lives. For a cold problem each call moves on to data that is not cached.
  virtual Timer prepare(const Config& config) = 0;

  /// Runs once on poisoned outputs and compares with a reference that shares no code with the kernels. Says what is
  /// wrong; nothing if all is right. Large outputs are sampled, edges included, and searched whole for poison.
  virtual std::optional<std::string> check(const Config& config) = 0;

  /// Ways to move this problem's bytes without computing, each timed as if for one call. The fastest is the
  /// bandwidth limit at this working set.
  virtual std::vector<Timer> bandwidth_probes() = 0;
};

/// What a set of standard problems is for.
enum class Suite { bench, tune };

class Tunable {
 public:
  virtual ~Tunable() = default;

  virtual const Op& op() const = 0;

  /// What runs when the user names no shape. `base` has the device, dtype, threads and the attributes that the user
  /// gave; the caller makes the results canonical, and replaces their cache state if the user named one.
  virtual std::vector<Problem> standard_problems(const Machine& machine, const Problem& base, Suite suite) const = 0;

  /// Small and awkward problems for the tests that walk every op: odd sizes, tails, every attribute. The caller sets
  /// the device, which is of the kind `device`, and the threads.
  virtual std::vector<Problem> test_problems(const std::string& device) const = 0;

  /// Some combinations may be illegal; Op::why_illegal filters them.
  virtual std::vector<Knob> space(const Machine& machine, const Problem& problem) const = 0;

  /// Tried first: what libraries commonly hard-code, and corners of the space that single steps from the default
  /// would not reach. Each is the default with these knobs replaced.
  virtual std::vector<Config> seeds(const Machine& machine, const Problem& problem) const = 0;

  virtual Work work(const Problem& problem) const = 0;

  /// Memory that open() takes, on the problem's device.
  virtual double footprint_bytes(const Machine& machine, const Problem& problem) const = 0;

  /// A problem of about this fraction of the work that ranks configs alike. May return more, up to the whole.
  virtual Problem slice(const Problem& problem, double fraction) const = 0;

  /// `parts` are the relative sizes of the tensors of a problem that has several; empty for equal ones.
  virtual std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                                      std::span<const int64_t> parts) const = 0;

  /// Adds to the evidence for a problem's entry what only this op knows. The sampler still has the problem open.
  virtual void annotate(const Machine& /*machine*/, const Problem& /*problem*/, Sampler& /*sampler*/,
                        Evidence& /*evidence*/) const {}

  /// Sentences for `bench` to print under a problem's result. They go by the context's profile.
  virtual std::vector<std::string> advice(const Context& /*context*/, const Choice& /*choice*/) const { return {}; }
};

/// The tunables of ops/ops.def, in its order.
std::span<const Tunable* const> all_tunables();

/// Throws, listing the ops, for an unknown name.
const Tunable& require_tunable(std::string_view op);

/// The options with which a trial asks for the plan of exactly this problem and config.
inline PlanOptions plan_options(const Problem& problem, const Config& config) {
  return {.config = config, .threads = problem.threads, .cache = problem.cache};
}

/// The "threads" knob: powers of two, the fast cores, all cores and the whole budget.
Knob threads_knob(const Machine& machine, const Problem& problem);

/// How many copies of `bytes` of lasting data a trial rotates through: one when hot, else enough to pass twice all
/// that the CPU's caches hold.
int64_t rotation_copies(const CpuInfo& cpu, const Problem& problem, double bytes);

/// Uninitialised memory for a trial's input or output, as opposed to state that a plan lays out for itself. In a gate
/// between two builds, both get the same pages for the same name and size, and each fills them. So a name must change
/// when its array's meaning does. Only a trial's constructor gets shared pages.
Buffer operand_buffer(const std::string& name, int64_t bytes);

/// Seeded values in [low, high), quick enough for gigabytes. Threads touch the pages that they will later use.
void fill_random(std::span<float> values, uint32_t seed, float low = -1, float high = 1, int threads = 1);

/// The value that fill_random puts at `index`, for a reference that needs an input after it was overwritten.
float random_value(int64_t index, uint32_t seed, float low = -1, float high = 1);

/// Every index of [0, size) if there are at most `most`; else that many, the first and last few among them.
std::vector<int64_t> sample_indices(int64_t size, int64_t most);

}  // namespace tftune
