#include "runtime/active_profile.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "profile/lookup.hpp"

namespace tftune {
namespace {

LoadedProfile read_requested(const ContextOptions& options, const SectionFilter& keep) {
  if (options.profile_text) {
    const std::string origin = "the profile text";
    if (std::ssize(*options.profile_text) > max_profile_bytes) {
      reject("{} is larger than the limit of {}", origin, format_bytes(max_profile_bytes));
    }
    return {in_context(origin, [&] { return parse_profile(*options.profile_text, keep); }), origin, true};
  }
  const std::filesystem::path named = options.profile.empty() ? environment_profile_path() : options.profile;
  if (!named.empty()) return {read_profile(named, keep), named, true};
  const std::filesystem::path user = usual_profile_path();
  if (std::error_code missing; std::filesystem::exists(user, missing)) return {read_profile(user, keep), user};
  LoadedProfile loaded;
  for (const auto& file : installed_profile_paths()) {
    std::ranges::move(read_profile(file, keep).sections, std::back_inserter(loaded.profile.sections));
    loaded.origin = loaded.origin.empty() ? file : file.parent_path();
  }
  return loaded;
}

/// Whether the profile has entries for the CPU, or for a device like `gpu`.
bool serves(const Profile& profile, const Hardware& gpu = {}) {
  return std::ranges::any_of(profile.sections, [&](const Section& section) {
    return section.hardware.kind == "cpu" || match(section.hardware, gpu) != Match::none;
  });
}

std::string foreign(const LoadedProfile& loaded, const Hardware& present) {
  return fmt::format("{} was tuned on other hardware and has no entries for {}", loaded.origin, to_string(present));
}

}  // namespace

bool ActiveProfile::load(const ContextOptions& options, bool required) {
  {
    const std::scoped_lock lock(mutex_);
    warned_.clear();  // The same warning would now be about another profile.
  }
  const Hardware cpu = hardware_of(devices_.cpu());
  bool other_cpus = false;
  LoadedProfile loaded;
  try {
    loaded = read_requested(options, [&](const Hardware& stored) {
      other_cpus |= !may_serve(stored, cpu);
      return may_serve(stored, cpu);
    });
  } catch (const Error& error) {
    if (required) throw;
    warn(error.what());
    if (current()->origin.empty()) replace({.fault = error.what()});
    return false;
  }
  if (loaded.requested && !serves(loaded.profile) && (other_cpus || loaded.profile.sections.empty())) {
    loaded.requested = false;  // One warning is enough, whatever the GPUs turn out to be.
    warn(foreign(loaded, cpu));
  }
  replace(std::move(loaded));
  return true;
}

void ActiveProfile::replace(LoadedProfile loaded) {
  std::shared_ptr<const LoadedProfile> other = std::make_shared<LoadedProfile>(std::move(loaded));
  const std::scoped_lock lock(mutex_);
  current_.swap(other);
}

std::shared_ptr<const LoadedProfile> ActiveProfile::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

Choice ActiveProfile::choose(const Op& op, Problem problem, const PlanOptions& options) {
  problem.threads = devices_.budget_for(options.threads);
  problem.cache = options.cache.value_or(op.usual_cache(problem));
  problem = op.canonical(std::move(problem));
  problem.device = devices_.resolve(problem.device);
  const Machine& machine = devices_.machine_for(problem);

  const std::shared_ptr<const LoadedProfile> loaded = current();
  Lookup found = look_up(loaded->profile, machine, op, problem, !options.cache);
  if (!found.fault.empty()) warn(fmt::format("{}: {}", loaded->origin, found.fault));
  if (loaded->requested && on_gpu(problem) && found.entry == nullptr) {
    if (const Hardware gpu = hardware_of(machine, problem); !serves(loaded->profile, gpu)) warn(foreign(*loaded, gpu));
  }
  Choice choice = std::move(found.choice);
  if (loaded->origin.empty()) choice.reason = loaded->fault.empty() ? "no profile is loaded" : loaded->fault;
  if (options.config.empty()) return choice;

  for (const auto& [name, value] : options.config) choice.config[name] = value;
  if (const auto reason = op.why_illegal(machine, problem, found.defaults, choice.config))
    reject("{}: {}", problem.op, *reason);
  choice.source = Source::overridden;
  choice.reason = "the caller set " + to_string(options.config);
  return choice;
}

void ActiveProfile::warn(const std::string& message) {
  if (strict_) reject("{}", message);
  if (const std::scoped_lock lock(mutex_); !warned_.insert(message).second) return;
  if (on_warning_) on_warning_(message + "; running without it");
}

}  // namespace tftune
