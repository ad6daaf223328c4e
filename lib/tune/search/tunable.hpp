// The one interface through which the tuner knows a kernel: what to try, and how to run and check it. Built-in ops,
// specs and callbacks all implement it. A deployment links none of this.
#pragma once

#include "base/json.hpp"
#include "tune/search/confirm.hpp"

namespace tftune {

struct Search;

/// The values to try for one knob. Numbers ascend, so that neighbours in the list behave alike.
struct Knob {
  std::string name;
  std::vector<Config::mapped_type> values;
};

/// What the tuner has to know of how a kernel's samples are taken. These values suit calls that are timed in batches.
struct SamplingRules {
  int rounds = least_rounds;          ///< The fewest rounds in a block of the confirmation.
  double fewest_samples_to_race = 0;  ///< If the budget holds fewer samples, the search screens instead of racing.
  bool own_timeouts = false;          ///< The trial ends what hangs, so a sample may take any time.
  bool builds_ahead = false;          ///< Each config has a build, which outlasts those of other configs.
  bool in_process = false;            ///< No worker stands between a config's crash and the tuner.
};

/// Says whose evaluations a history holds, beyond the kernel's name.
struct HistoryKey {
  std::string owner;    ///< Sets apart different kernels of one name, as a spec's folder does.
  std::string version;  ///< Changes with anything that may change a config's cost.
  /// Names the code that is timed, as far as a hash can; empty if none does. It may change during a run.
  std::string voucher{};
  /// An attribute that sets entries apart and changes no config's cost, so that those entries share a history.
  std::string idle_attribute{};
};

class Tunable {
 public:
  virtual ~Tunable() = default;

  virtual const Op& op() const = 0;

  /// What runs when the user names no shape. `base` has the device, dtype, threads and the attributes that the user
  /// gave; the caller makes the results canonical, and replaces their cache state if the user named one.
  virtual std::vector<Problem> standard_problems(const Machine& /*machine*/, const Problem& /*base*/) const {
    return {};
  }

  /// Some combinations may be illegal; allows() filters them.
  virtual std::vector<Knob> space(const Machine& machine, const Problem& problem) const = 0;

  /// Tried first: what libraries commonly hard-code, and corners of the space that single steps from the default
  /// would not reach. Each is the default with these knobs replaced.
  virtual std::vector<Config> seeds(const Machine& /*machine*/, const Problem& /*problem*/) const { return {}; }

  /// What an earlier step has found. It stands in for the profile's config if that has none, so the search's nominee
  /// must beat it too.
  virtual std::optional<Config> incumbent() const { return std::nullopt; }

  virtual Work work(const Problem& /*problem*/) const { return {}; }

  /// For an op whose configs differ in Work::peak_over_fma.
  virtual double peak_over_fma(const Problem& problem, const Config& /*config*/) const {
    return work(problem).peak_over_fma;
  }

  /// Memory that open() takes, on the problem's device.
  virtual double footprint_bytes(const Machine& /*machine*/, const Problem& /*problem*/) const { return 0; }

  /// A problem of about this fraction of the work that ranks configs alike. May return more, up to the whole.
  virtual Problem slice(const Problem& problem, double /*fraction*/) const { return problem; }

  /// `parts` are the relative sizes of the tensors of a problem that has several; empty for equal ones.
  virtual std::unique_ptr<Trial> open(const Context& context, const Problem& problem,
                                      std::span<const int64_t> parts) const = 0;

  /// What a worker process needs, besides the problem, to open the trial. Null for an op that workers have built in.
  virtual Json recipe() const { return {}; }

  virtual SamplingRules sampling_rules() const { return {}; }

  /// For a kernel whose evaluations are kept from run to run.
  virtual std::optional<HistoryKey> history_key() const { return std::nullopt; }

  /// Whether a config of the space can run the problem, whose default config is `defaults`.
  virtual bool allows(const Machine& machine, const Problem& problem, const Config& defaults,
                      const Config& config) const {
    return !op().why_illegal(machine, problem, defaults, config);
  }

  /// Makes sure that the search's default config works, and returns the seconds that one sample takes.
  virtual double try_default(const Search& search) const;

  /// Adds to the evidence for a problem's entry what only this op knows. The sampler still has the problem open.
  virtual void annotate(const Machine& /*machine*/, const Problem& /*problem*/, Sampler& /*sampler*/,
                        Evidence& /*evidence*/) const {}

  /// Sentences for `bench` to print under a problem's result. They go by the context's profile.
  virtual std::vector<std::string> advice(const Context& /*context*/, const Choice& /*choice*/) const { return {}; }
};

/// The tunables of ops/list.hpp, in its order.
std::span<const Tunable* const> all_tunables();

/// Throws, listing the ops, for an unknown name.
const Tunable& require_tunable(std::string_view op);

/// A standard problem: `base` in this shape, with the `usual` attributes where the user gave none.
inline Problem with_shape(Problem base, Shape shape, std::map<std::string, std::string> usual = {}) {
  base.shape = std::move(shape);
  base.attributes.merge(usual);
  return base;
}

/// The "threads" knob: powers of two, the fast cores, all cores and the whole budget.
Knob threads_knob(const Machine& machine, const Problem& problem);

}  // namespace tftune
