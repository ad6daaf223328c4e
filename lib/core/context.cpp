#include <algorithm>

#include "core/fail.hpp"
#include "core/recording.hpp"
#include "core/state.hpp"
#include "core/text.hpp"
#include "machine/cpu.hpp"
#include "profile/lookup.hpp"

namespace tftune {
namespace {

/// A hand-built CPU, held to the instructions and threads that this process really has.
CpuInfo runnable(CpuInfo cpu) {
  const CpuInfo host = detect_cpu();
  complete(cpu);
  std::erase_if(cpu.isa, [&](const std::string& extension) { return !has_extension(host, extension); });
  cpu.usable_threads = std::min(cpu.usable_threads, host.usable_threads);
  return cpu;
}

int lowered(int budget, int wish) {
  if (wish < 0) reject("threads must be at least 1, or 0 for all; got {}", wish);
  return wish == 0 ? budget : std::min(budget, wish);
}

bool has_section(const Profile& profile, const std::function<bool(const Hardware&)>& wanted) {
  return std::ranges::any_of(profile.sections, wanted, &Section::hardware);
}

}  // namespace

Context::State::State(const ContextOptions& options)
    : cpu_machine{.cpu = options.machine ? runnable(options.machine->cpu) : detect_cpu()},
      isa(kernel_isa(cpu_machine.cpu)),
      threads(lowered(cpu_machine.cpu.usable_threads, options.threads)),
      plans(options.plan_cache),
      strict_(options.strict),
      on_warning_(options.on_warning) {
  if (options.machine && !options.machine->gpus.empty()) full_machine_ = {cpu_machine.cpu, options.machine->gpus};
  if (auto loaded = options.use_profile ? read_or_warn(options) : std::nullopt) {
    profile_ = std::make_shared<LoadedProfile>(std::move(*loaded));
  }
  if (const std::string fault = recording_fault(); !fault.empty()) warn(fault);
}

std::optional<LoadedProfile> Context::State::read_or_warn(const ContextOptions& options) {
  const std::filesystem::path named = options.profile.empty() ? environment_profile_path() : options.profile;
  LoadedProfile loaded{.requested = options.profile_text || !named.empty()};
  Profile& profile = loaded.profile;
  std::error_code missing;
  const std::filesystem::path user = user_profile_path();
  const auto files = !named.empty()                           ? std::vector{named}
                     : std::filesystem::exists(user, missing) ? std::vector{user}
                                                              : installed_profile_paths();

  // Every GPU's entries stay, since finding out which GPUs there are takes too long to do unasked.
  const Hardware cpu = hardware_of(cpu_machine.cpu);
  bool other_cpus = false;
  const auto may_serve = [&](const Hardware& stored) {
    const bool keep = stored.kind == "gpu" || match(stored, cpu) != Match::none;
    other_cpus |= !keep;
    return keep;
  };
  try {
    if (options.profile_text) {
      if (std::ssize(*options.profile_text) > max_profile_bytes) {
        reject("the profile text is larger than the limit of {}", format_bytes(max_profile_bytes));
      }
      profile = in_context("the profile text", [&] { return parse_profile(*options.profile_text, may_serve); });
      loaded.origin = "the profile text";
    } else {
      for (const auto& file : files) {
        std::ranges::move(read_profile(file, may_serve).sections, std::back_inserter(profile.sections));
        loaded.origin = (files.size() == 1 ? file : file.parent_path()).string();
      }
    }
  } catch (const Error& error) {
    warn(error.what());
    return std::nullopt;
  }
  const bool serves_cpu = has_section(profile, [](const Hardware& stored) { return stored.kind == "cpu"; });
  if (loaded.requested && !serves_cpu && (other_cpus || profile.sections.empty())) {
    loaded.requested = false;  // One warning is enough, whatever the GPUs turn out to be.
    warn(fmt::format("{} was tuned on other hardware and has no entries for {}", loaded.origin, to_string(cpu)));
  }
  return loaded;
}

bool Context::State::load_profile(const ContextOptions& options) {
  {
    const std::scoped_lock lock(warned_mutex_);
    warned_.clear();  // The same words would now be about another profile.
  }
  std::optional<LoadedProfile> loaded = read_or_warn(options);
  if (loaded) replace_profile(std::move(*loaded));
  return loaded.has_value();
}

void Context::State::replace_profile(LoadedProfile loaded) {
  std::shared_ptr<const LoadedProfile> other = std::make_shared<LoadedProfile>(std::move(loaded));
  {
    const std::scoped_lock lock(profile_mutex_);
    profile_.swap(other);
  }
  // In this order, a plan that the cache keeps from now on was begun after the swap.
  plans.clear();
}

std::shared_ptr<const LoadedProfile> Context::State::loaded_profile() const {
  const std::scoped_lock lock(profile_mutex_);
  return profile_;
}

void Context::State::stand_in_for(const Machine& machine) {
  cpu_machine = {.cpu = machine.cpu};
  isa = kernel_isa(machine.cpu);
  threads = machine.cpu.usable_threads;
  full_machine_ = machine;
}

bool Context::State::opened(const vulkan::Device& device) {
  const std::scoped_lock lock(devices_mutex);
  return std::ranges::any_of(devices, [&](const auto& open) { return open.second.get() == &device; });
}

void Context::State::warn(const std::string& message) {
  if (strict_) reject("{}", message);
  if (const std::scoped_lock lock(warned_mutex_); !warned_.insert(message).second) return;
  if (on_warning_) on_warning_(message + "; running without it");
}

const Machine& Context::State::machine_with_gpus() {
  std::call_once(gpus_detected_, [&] {
    if (full_machine_) return;
    full_machine_ = cpu_machine;
    try {
      full_machine_->gpus = detect_gpus();
    } catch (const Error& error) {
      no_gpu_cause_ = error.what();
    }
  });
  return *full_machine_;
}

const GpuInfo& Context::State::find_gpu(const std::string& device) {
  const Machine& machine = machine_with_gpus();
  if (machine.gpus.empty()) {
    fail(ErrorKind::unavailable, "no GPU: {}", no_gpu_cause_.empty() ? "Vulkan reports no device" : no_gpu_cause_);
  }
  const auto rank = [](const GpuInfo& gpu) {
    return std::tuple(!gpu.software, gpu.unusable.empty(), gpu.type == "discrete", gpu.memory_bytes);
  };
  const GpuInfo& gpu =
      device == "gpu" ? *std::ranges::max_element(machine.gpus, {}, rank) : gpu_of(machine, {.device = device});
  if (device == "gpu" && gpu.software) {
    fail(ErrorKind::unavailable, "no hardware GPU: {} is a software device, which runs only when named as gpu:{}",
         gpu.name, gpu.index);
  }
  if (!gpu.unusable.empty()) fail(ErrorKind::unavailable, "{} is not usable: {}", gpu.name, gpu.unusable);
  return gpu;
}

Choice Context::State::choose(const Op& op, Problem problem, const PlanOptions& options, CacheState usual_cache) {
  problem.threads = lowered(threads, options.threads);
  problem.cache = options.cache.value_or(usual_cache);
  problem = op.canonical(std::move(problem));
  if (on_gpu(problem)) problem.device = fmt::format("gpu:{}", find_gpu(problem.device).index);
  const Machine& machine = machine_for(problem);

  const std::shared_ptr<const LoadedProfile> loaded = loaded_profile();
  const Profile& profile = loaded->profile;
  Lookup found = look_up(profile, machine, op, problem, !options.cache);
  if (!found.fault.empty()) warn(fmt::format("{}: {}", loaded->origin, found.fault));
  if (loaded->requested && on_gpu(problem) && found.entry == nullptr) {
    const Hardware gpu = hardware_of(machine, problem);
    if (!has_section(profile, [&](const Hardware& stored) {
          return stored.kind == "cpu" || match(stored, gpu) != Match::none;
        })) {
      warn(fmt::format("{} was tuned on other hardware and has no entries for {}", loaded->origin, to_string(gpu)));
    }
  }
  Choice& choice = found.choice;
  if (options.config.empty()) return choice;

  for (const auto& [name, value] : options.config) choice.config[name] = value;
  if (const auto reason = op.why_illegal(machine, problem, choice.config)) reject("{}: {}", problem.op, *reason);
  choice.source = Source::overridden;
  choice.reason = "the caller set " + to_string(options.config);
  return choice;
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<State>(options)) {}

const CpuInfo& Context::cpu() const { return state_->cpu_machine.cpu; }

const std::vector<GpuInfo>& Context::gpus() const { return state_->machine_with_gpus().gpus; }

int Context::threads() const { return state_->threads; }

Choice Context::choose(const Problem& problem) const {
  return state_->choose(require_op(problem.op), problem, {.threads = problem.threads, .cache = problem.cache});
}

std::string Context::summary() const {
  const std::shared_ptr<const LoadedProfile> loaded = state_->loaded_profile();
  size_t entries = 0;
  for (const Section& section : loaded->profile.sections) {
    if (section.hardware.kind == "cpu") entries += section.entries.size();
  }
  const std::string& origin = loaded->origin;
  return describe(cpu()) +
         (origin.empty() ? "Profile   none\n"
                         : fmt::format("Profile   {}, with {} entries for this CPU\n", origin, entries)) +
         describe_thresholds(state_->cpu_machine, loaded->profile, threads());
}

bool Context::load_profile(const std::filesystem::path& file) const {
  if (file.empty()) reject("load_profile: the file's name is empty");
  return state_->load_profile({.profile = file});
}

bool Context::load_profile_text(std::string_view json) const {
  return state_->load_profile({.profile_text = std::string(json)});
}

PlanCacheLimits Context::plan_cache_limits() const { return state_->plans.limits(); }

void Context::set_plan_cache_limits(const PlanCacheLimits& limits) const { state_->plans.set_limits(limits); }

PlanCacheStatistics Context::plan_cache_statistics() const { return state_->plans.statistics(); }

void Context::clear_plan_cache() const { state_->plans.clear(); }

const Context& default_context() {
  static const Context context;
  return context;
}

const char* version() { return TFTUNE_VERSION; }

}  // namespace tftune
