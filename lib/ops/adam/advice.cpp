#include "ops/adam/advice.hpp"

#include "machine/cpu.hpp"
#include "ops/adam/schedule.hpp"
#include "problem/text.hpp"
#include "profile/lookup.hpp"
#include "runtime/context.hpp"

namespace tftune {
namespace {

/// Entries are timed at different moments, which on a shared machine alone can change their rates by this factor.
constexpr double telling_factor = 1.5;

/// In GB/s; 0 for an entry without a time.
double measured_rate(const Entry& entry) {
  const Evidence& evidence = entry.evidence;
  const int64_t n = dimension(evidence.slice.empty() ? entry.problem : Problem{.shape = evidence.slice}, "n");
  return evidence.tuned_ns > 0 ? adam_traffic_bytes(entry.problem) * n / evidence.tuned_ns : 0;
}

/// The fastest per element of the entries for this CPU with the thread budget of `own`.
const Entry& fastest_entry(const Profile& profile, const CpuInfo& cpu, const Entry& own) {
  const Entry* fastest = &own;
  for (const Section& section : profile.sections) {
    if (match(section.hardware, hardware_of(cpu)) == Match::none) continue;
    for (const Entry& entry : section.entries) {
      if (entry.problem.op == own.problem.op && entry.problem.dtype == own.problem.dtype &&
          adam_precision(entry.problem) == adam_precision(own.problem) &&
          entry.problem.threads == own.problem.threads && measured_rate(entry) > measured_rate(*fastest)) {
        fastest = &entry;
      }
    }
  }
  return *fastest;
}

std::string working_set_text(const CpuInfo& cpu, const Choice& choice) {
  const int level = adam_cache_level(cpu, choice.problem, choice.config);
  return fmt::format("the working set of {} fits {}",
                     format_bytes(adam_element_bytes(choice.problem) * dimension(choice.problem, "n")),
                     level == 0 ? "no cache" : fmt::format("L{}", level));
}

}  // namespace

int adam_cache_level(const CpuInfo& cpu, const Problem& problem, const Config& config) {
  const int64_t cores = std::min<int64_t>(int_knob(config, "threads"), cpu.physical_cores);
  for (const CacheInfo& cache : cpu.caches) {
    const int64_t reach = std::max(cache_bytes(cpu, cache.level), cores * core_cache_bytes(cpu, cache.level));
    if (adam_element_bytes(problem) * dimension(problem, "n") <= reach) return cache.level;
  }
  return 0;
}

std::vector<std::string> adam_advice(const Context& context, const Choice& choice) {
  const Problem& problem = choice.problem;
  const auto loaded = profile_of(context).current();
  const Lookup found = look_up(loaded->profile, devices_of(context).machine(false), adam_op(), problem);
  const std::string fits = working_set_text(context.cpu(), choice);
  if (found.entry == nullptr || measured_rate(*found.entry) == 0) {
    std::string flags = problem.attributes.at("state") == "owned" ? " --attr state=owned" : "";
    if (problem.dtype != "f32")
      flags = fmt::format(" --dtype {} --attr master={}", problem.dtype, problem.attributes.at("master"));
    return {fmt::format("{}; `tftune tune --op adam --shape {}{}` would tune it", fits, format_shape(problem.shape),
                        flags)};
  }
  const Entry& entry = *found.entry;
  const double rate = measured_rate(entry);
  const double gain = 1 / entry.evidence.ratio.estimate;
  std::vector<std::string> advice{
      fmt::format("{}; {} was measured at {:.0f} GB/s, {}", fits, format_shape(entry.problem.shape), rate,
                  gain > 1 ? fmt::format("{:.2f}x as fast as the default", gain) : "and nothing beat the default")};
  const Entry& fastest = fastest_entry(loaded->profile, context.cpu(), entry);
  if (const double factor = measured_rate(fastest) / rate; factor >= telling_factor) {
    const bool larger = dimension(fastest.problem, "n") > dimension(entry.problem, "n");
    advice.push_back(fmt::format(
        "{} ran {:.1f}x as fast per element, so {}", format_shape(fastest.problem.shape), factor,
        larger ? "per-call overhead matters: step small tensors together, in one AdamOptimizer"
               : "the step is memory-bound: let it scale and zero the gradients, which saves separate passes"));
  }
  if (const int64_t used = int_knob(found.choice.config, "threads");
      used < std::min(problem.threads, entry.problem.threads)) {
    advice.push_back(
        fmt::format("it uses {} of {} threads, as no config with more was found faster", used, problem.threads));
  }
  return advice;
}

}  // namespace tftune
