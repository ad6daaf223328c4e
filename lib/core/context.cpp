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
      strict_(options.strict),
      on_warning_(options.on_warning) {
  if (options.machine && !options.machine->gpus.empty()) full_machine_ = {cpu_machine.cpu, options.machine->gpus};
  if (options.use_profile) load_profile(options);
  if (const std::string fault = recording_fault(); !fault.empty()) warn(fault);
}

void Context::State::load_profile(const ContextOptions& options) {
  const std::filesystem::path named = options.profile.empty() ? environment_profile_path() : options.profile;
  profile_requested_ = options.profile_text || !named.empty();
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
      profile_origin = "the profile text";
    } else {
      for (const auto& file : files) {
        std::ranges::move(read_profile(file, may_serve).sections, std::back_inserter(profile.sections));
        profile_origin = (files.size() == 1 ? file : file.parent_path()).string();
      }
    }
  } catch (const Error& error) {
    profile = {};
    profile_origin.clear();
    profile_requested_ = false;
    return warn(error.what());
  }
  const bool serves_cpu = has_section(profile, [](const Hardware& stored) { return stored.kind == "cpu"; });
  if (profile_requested_ && !serves_cpu && (other_cpus || profile.sections.empty())) {
    profile_requested_ = false;  // One warning is enough, whatever the GPUs turn out to be.
    warn(fmt::format("{} was tuned on other hardware and has no entries for {}", profile_origin, to_string(cpu)));
  }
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

  Lookup found = look_up(profile, machine, op, problem, !options.cache);
  if (!found.fault.empty()) warn(fmt::format("{}: {}", profile_origin, found.fault));
  if (profile_requested_ && on_gpu(problem) && found.entry == nullptr) {
    const Hardware gpu = hardware_of(machine, problem);
    if (!has_section(profile, [&](const Hardware& stored) {
          return stored.kind == "cpu" || match(stored, gpu) != Match::none;
        })) {
      warn(fmt::format("{} was tuned on other hardware and has no entries for {}", profile_origin, to_string(gpu)));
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
  size_t entries = 0;
  for (const Section& section : state_->profile.sections) {
    if (section.hardware.kind == "cpu") entries += section.entries.size();
  }
  const std::string& origin = state_->profile_origin;
  return describe(cpu()) +
         (origin.empty() ? "Profile   none\n"
                         : fmt::format("Profile   {}, with {} entries for this CPU\n", origin, entries)) +
         describe_thresholds(state_->cpu_machine, state_->profile, threads());
}

const Context& default_context() {
  static const Context context;
  return context;
}

const char* version() { return TFTUNE_VERSION; }

}  // namespace tftune
