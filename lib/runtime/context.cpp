#include "runtime/context.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "machine/amx.hpp"
#include "machine/cpu.hpp"
#include "problem/user_op.hpp"
#include "profile/lookup.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

/// A hand-built CPU, held to the instructions and threads that this process really has.
CpuInfo runnable(CpuInfo cpu) {
  const Devices host;
  complete(cpu);
  std::erase_if(cpu.isa, [&](const std::string& extension) { return !has_extension(host.cpu(), extension); });
  cpu.usable_threads = std::min(cpu.usable_threads, host.most_threads);
  return cpu;
}

Devices devices_for(const std::optional<Machine>& given) {
  if (!given) return {};
  const auto unless_empty = [](const std::vector<GpuInfo>& gpus) { return gpus.empty() ? nullptr : &gpus; };
  return Devices(runnable(given->cpu), unless_empty(given->gpus), unless_empty(given->cuda_gpus));
}

}  // namespace

struct Context::State {
  explicit State(const ContextOptions& options)
      : devices(devices_for(options.machine)), profile(devices, options), plans(options.plan_cache) {
    if (options.threads != 0) devices.threads = devices.most_threads = devices.budget_for(options.threads);
    if (options.use_profile) profile.load(options);
    if (const std::string fault = recording_fault(); !fault.empty()) profile.warn(fault);
  }

  bool change_profile(const ContextOptions& options) {
    if (!profile.load(options)) return false;
    plans.clear();  // This comes second, so that the cache cannot keep a plan made from the old profile.
    return true;
  }

  Devices devices;
  ActiveProfile profile;
  PlanCache plans;
};

Devices& devices_of(const Context& context) { return context.state().devices; }
ActiveProfile& profile_of(const Context& context) { return context.state().profile; }
PlanCache& plan_cache_of(const Context& context) { return context.state().plans; }

void ask_for_amx(const Context& context, const Op& op, Choice& choice) {
  if (amx_permitted()) return;
  Machine machine{.cpu = context.cpu()};
  std::erase(machine.cpu.isa, "amx_tile");
  choice = {choice.problem, op.default_config(machine, choice.problem), Source::built_in, amx_refusal};
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<State>(options)) {}

const CpuInfo& Context::cpu() const { return state_->devices.cpu(); }

const std::vector<GpuInfo>& Context::gpus() const { return state_->devices.machine_for({.device = "gpu"}).gpus; }

int Context::threads() const { return state_->devices.threads; }

Choice Context::choose(const Problem& problem) const {
  return state_->profile.choose(require_op(problem.op), problem, {.threads = problem.threads, .cache = problem.cache});
}

std::string Context::summary() const {
  const std::shared_ptr<const LoadedProfile> loaded = state_->profile.current();
  size_t entries = 0;
  for (const Section& section : loaded->profile.sections) {
    if (section.hardware.kind == "cpu") entries += section.entries.size();
  }
  const std::string& origin = loaded->origin;
  return describe(cpu()) +
         (origin.empty() ? "Profile   none\n"
                         : fmt::format("Profile   {}, with {} entries for this CPU\n", origin, entries)) +
         describe_thresholds(state_->devices.machine(false), loaded->profile, threads());
}

bool Context::load_profile(const std::filesystem::path& file) const {
  if (file.empty()) reject("load_profile: the file's name is empty");
  return state_->change_profile({.profile = file});
}

bool Context::load_profile_text(std::string_view json) const {
  return state_->change_profile({.profile_text = std::string(json)});
}

PlanCacheLimits Context::plan_cache_limits() const { return state_->plans.limits(); }

void Context::set_plan_cache_limits(const PlanCacheLimits& limits) const { state_->plans.set_limits(limits); }

PlanCacheStatistics Context::plan_cache_statistics() const { return state_->plans.statistics(); }

void Context::clear_plan_cache() const { state_->plans.clear(); }

Choice look_up(const Context& context, const UserKernel& kernel, const Shape& shape, const std::string& device) {
  const UserOp op(kernel, shape);
  Choice choice = profile_of(context).choose(op, op.problem(shape, device), {});
  if (choice.source == Source::built_in && !kernel.knobs.empty() && !op.keeps_constraint(choice.config, shape))
    reject("{}: found no config that keeps the constraint", to_string(choice.problem));
  return choice;
}

const Context& default_context() {
  static const Context context;
  return context;
}

const char* version() { return TFTUNE_VERSION; }

}  // namespace tftune
