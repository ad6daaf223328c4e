// What the runtime knows of an op without running it: the problems it takes, its knobs, and which configs are legal.
// All of it follows from a Machine, so it also answers for machines other than this one.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "problem/text.hpp"
#include "tftune/machine.hpp"

namespace tftune {

struct DimensionSpec {
  std::string name;
  std::string meaning;
  bool optional = false;  ///< It is 1 when omitted, and a canonical problem omits it when it is 1.
  size_t max_rank = 1;
};

struct AttributeSpec {
  std::string name;
  std::string meaning;
  std::vector<std::string> values;  ///< The first is the default. Empty: Op::normalize checks and fills it in.
  bool always_shown = false;        ///< A problem's short name has it even at its default.
};

struct KnobSpec {
  std::string name;
  std::string meaning;
  /// A value that suits one shape may be far off for a neighbour. It is passed on only if both have the same default.
  bool local = false;
  /// The size of a thread's piece of work. A neighbour gets it in proportion, so that the threads share as evenly.
  bool scales = false;
};

struct OpSpec {
  std::string name;
  /// Raised when a change to the kernels makes earlier measurements doubtful; older entries are then stale.
  int revision = 1;
  std::string summary;
  std::vector<std::string> devices;  ///< Of "cpu", "gpu" and "cuda"; the first is the default.
  std::vector<std::string> dtypes;   ///< The first is the default.
  std::vector<DimensionSpec> dimensions;
  std::vector<AttributeSpec> attributes;
  std::vector<KnobSpec> knobs;
  std::string varying{};  ///< The dimension that changes most from call to call; empty for the first.
};

/// The config that a problem gets from a profile, or by default. The problem need not be canonical, and the chooser
/// sets its device and its threads.
using Chooser = std::function<Config(Problem)>;

class Op {
 public:
  explicit Op(OpSpec spec) : spec_(std::move(spec)) {}
  virtual ~Op() = default;

  const OpSpec& spec() const { return spec_; }
  bool runs_on(const std::string& device) const;

  /// The problem in the one form that profiles are keyed by, with defaults filled in. Throws if it is invalid.
  Problem canonical(Problem problem) const;

  /// Why the config cannot run this canonical problem; nothing if it can. `defaults` is the problem's default config,
  /// which tells the knobs and their types.
  virtual std::optional<std::string> why_illegal(const Machine& machine, const Problem& problem, const Config& defaults,
                                                 const Config& config) const;

  /// Has every knob that applies to the problem, and is legal on any machine.
  virtual Config default_config(const Machine& machine, const Problem& problem) const = 0;

  /// The state of the caches unless the caller names one. The problem need not be canonical.
  virtual CacheState usual_cache(const Problem& /*problem*/) const { return CacheState::hot; }

  /// Lines for Context::summary, `tftune detect` and `tftune profile show`: block sizes and the thresholds at which
  /// the choice changes. It is called for each device that the op can run on.
  virtual std::vector<std::string> describe(bool /*gpu*/, const Chooser& /*choose*/) const { return {}; }

 protected:
  /// Rewrites another accepted spelling of the shape, such as n=8 for dims=8. The shape is not yet checked.
  virtual void respell(Problem& /*problem*/) const {}

  /// Applies the op's own rules to a problem that has passed the spec's checks.
  virtual void normalize(Problem& /*problem*/) const {}

  /// Checks values. The config has the default's knobs with the default's types, and "threads" is in range.
  virtual std::optional<std::string> check_knobs(const Machine& /*machine*/, const Problem& /*problem*/,
                                                 const Config& /*config*/) const {
    return std::nullopt;
  }

 private:
  OpSpec spec_;
};

/// The ops of ops/list.hpp, in its order.
std::span<const Op* const> all_ops();

/// Null for a name that this release does not know.
const Op* find_op(std::string_view name);

/// Throws, listing the ops, for an unknown name.
const Op& require_op(std::string_view name);

/// An attribute's value without its spaces, and in lower case if some op lists it so. Values that no op lists, such as
/// the names of layouts, keep their case.
std::string spelled_as_listed(const std::string& attribute, std::string_view value);

inline int64_t dimension(const Problem& problem, const std::string& name) {
  const auto found = problem.shape.find(name);
  return found == problem.shape.end() ? 1 : found->second.front();
}
inline int64_t int_knob(const Config& config, const std::string& name) { return std::get<int64_t>(config.at(name)); }
inline const std::string& text_knob(const Config& config, const char* name) {
  return std::get<std::string>(config.at(name));
}

inline bool on_gpu(const Problem& problem) { return problem.device != "cpu"; }

inline std::string device_name(const GpuInfo& gpu) { return "gpu:" + std::to_string(gpu.index); }

inline std::string cuda_device_name(const GpuInfo& gpu) { return "cuda:" + std::to_string(gpu.index); }

/// "cpu", "gpu" or "cuda", for a device such as "gpu:0".
inline std::string device_kind(const std::string& device) { return device.substr(0, device.find(':')); }

inline bool is_cuda(const std::string& device) { return device_kind(device) == "cuda"; }

/// The device that "gpu:N" or "cuda:N" names. Throws if the machine has none of that index.
const GpuInfo& gpu_of(const Machine& machine, const Problem& problem);

/// The product of the extents. Throws, naming `what`, past max_elements.
int64_t checked_elements(std::span<const int64_t> extents, std::string_view what);

std::optional<std::string> outside_range(const Config& config, const std::string& knob, int64_t low, int64_t high,
                                         int64_t multiple = 1);
std::optional<std::string> not_among(const Config& config, const std::string& knob,
                                     const std::vector<Config::mapped_type>& values);

}  // namespace tftune
