#include "profile/lookup.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "problem/text.hpp"
#include "problem/user_op.hpp"

namespace tftune {
namespace {

double octaves(int64_t one, int64_t other) { return std::abs(std::log2(static_cast<double>(one) / other)); }

/// Nothing if the entry is for another kind of problem or past the cut-off.
std::optional<double> distance_between(const Problem& stored, const Problem& asked) {
  if (stored.op != asked.op || stored.dtype != asked.dtype || stored.attributes != asked.attributes ||
      stored.shape.size() != asked.shape.size()) {
    return std::nullopt;
  }
  double distance = octaves(stored.threads, asked.threads);
  for (const auto& [name, extents] : asked.shape) {
    const auto other = stored.shape.find(name);
    if (other == stored.shape.end() || other->second.size() != extents.size()) return std::nullopt;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const double apart = octaves(other->second[axis], extents[axis]);
      if (apart > std::log2(nearest_cutoff)) return std::nullopt;
      distance += apart;
    }
  }
  return distance;
}

struct Neighbour {
  double distance;
  Match match;
  bool other_cache;
  const Hardware* hardware;
  const Entry* entry;
};

std::vector<Neighbour> neighbours_of(const Profile& profile, const Hardware& hardware, const Problem& problem,
                                     bool any_cache) {
  std::vector<Neighbour> neighbours;
  for (const Section& section : profile.sections) {
    const Match closeness = match(section.hardware, hardware);
    if (closeness == Match::none) continue;
    for (const Entry& entry : section.entries) {
      const auto distance = distance_between(entry.problem, problem);
      if (!distance) continue;
      // The other cache state counts as one dimension at twice the size.
      const bool other_cache = entry.problem.cache != problem.cache;
      neighbours.push_back(
          {*distance + (other_cache && !any_cache ? 1 : 0), closeness, other_cache, &section.hardware, &entry});
    }
  }
  std::ranges::stable_sort(neighbours, {}, [](const Neighbour& neighbour) {
    return std::tuple(neighbour.distance, neighbour.match != Match::exact, neighbour.other_cache);
  });
  return neighbours;
}

}  // namespace

Hardware hardware_of(const Machine& machine, const Problem& problem) {
  return on_gpu(problem) ? hardware_of(gpu_of(machine, problem)) : hardware_of(machine.cpu);
}

std::string driver_of(const Machine& machine, const Problem& problem) {
  return on_gpu(problem) ? gpu_of(machine, problem).driver : "";
}

std::string why_stale(const Entry& entry, const Op& op, const std::string& driver) {
  if (entry.revision != op.spec().revision && op.spec().revision != 0) {
    if (is_user_op(op.spec().name)) return "the kernel's revision, spec or sources have changed since it was tuned";
    return fmt::format("tuned for revision {} of {}, which is now at {}", entry.revision, op.spec().name,
                       op.spec().revision);
  }
  return entry.driver == driver ? "" : fmt::format("tuned with driver {}, which is now {}", entry.driver, driver);
}

std::string remarks_on(const Evidence& evidence) {
  std::vector<std::string> remarks;
  if (!evidence.slice.empty()) remarks.push_back("timed on the slice " + format_shape(evidence.slice));
  if (!evidence.kernels.empty()) remarks.push_back("timed with the kernels of " + evidence.kernels);
  if (evidence.unchecked) remarks.emplace_back("output unchecked");
  std::vector<std::string> speeds;
  for (const auto& [name, speed] : evidence.speeds) speeds.push_back(fmt::format("{} {:.2f}x", name, speed));
  if (!speeds.empty()) remarks.push_back(fmt::format("speeds: {}", fmt::join(speeds, ", ")));
  return fmt::format("{}", fmt::join(remarks, "; "));
}

Config adapt(const Entry& entry, const Problem& problem, const Config& defaults) {
  Config config = entry.config;
  config.insert(defaults.begin(), defaults.end());
  if (is_user_op(problem.op)) return config;
  if (int64_t* threads = defaults.contains("threads") ? std::get_if<int64_t>(&config.at("threads")) : nullptr) {
    // An entry that used its whole thread budget may gain from a larger one, so use at least the default's threads.
    if (*threads == entry.problem.threads && problem.threads > *threads) {
      *threads = std::max(*threads, int_knob(defaults, "threads"));
    }
    *threads = std::min<int64_t>(*threads, problem.threads);
  }
  return config;
}

Lookup look_up(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem, bool any_cache) {
  Lookup found{.choice = {.problem = problem}, .defaults = op.default_config(machine, problem)};
  Choice& choice = found.choice;
  const Hardware hardware = hardware_of(machine, problem);
  const auto neighbours = neighbours_of(profile, hardware, problem, any_cache);
  for (const Neighbour& neighbour : neighbours) {
    const Entry& entry = *neighbour.entry;
    const bool exact = neighbour.distance == 0;
    Config config = adapt(entry, problem, found.defaults);
    if (const auto reason = op.why_illegal(machine, problem, found.defaults, config)) {
      if (exact) found.fault = fmt::format("the entry for {} is not usable: {}", to_string(problem), *reason);
      continue;
    }
    Problem stored = entry.problem;
    stored.device = problem.device;
    const std::string stale = why_stale(entry, op, driver_of(machine, problem));
    const std::string remarks = remarks_on(entry.evidence);
    found.entry = &entry;
    found.hardware = neighbour.hardware;
    found.stale = stale;
    choice.config = std::move(config);
    choice.source = exact ? Source::exact : Source::nearest;
    choice.reason = fmt::format("{}, tuned on {} hardware, {}{}{}",
                                exact ? "this problem's entry" : "the entry for " + to_string(stored),
                                neighbour.match == Match::exact ? "this" : "similar",
                                entry.evidence.ratio.estimate < 1
                                    ? fmt::format("{:.2f}x as fast as the default", 1 / entry.evidence.ratio.estimate)
                                    : "where nothing beat the default",
                                remarks.empty() ? "" : "; " + remarks, stale.empty() ? "" : "; stale: " + stale);
    if (exact) choice.problem.cache = stored.cache;
    return found;
  }
  choice.config = found.defaults;
  const bool known_hardware = std::ranges::any_of(
      profile.sections, [&](const Section& section) { return match(section.hardware, hardware) != Match::none; });
  choice.reason = !found.fault.empty()  ? found.fault
                  : !neighbours.empty() ? "no entry near this shape is legal for it"
                  : known_hardware
                      ? fmt::format("no entry with these attributes within {}x of this shape", nearest_cutoff)
                      : "no profile has entries for this hardware";
  return found;
}

std::string describe_thresholds(const Machine& machine, const Profile& profile, int threads) {
  std::vector<std::string> devices{"cpu"};
  for (const GpuInfo& gpu : machine.gpus) {
    if (gpu.unusable.empty()) devices.push_back(device_name(gpu));
  }
  std::string text;
  for (const Op* op : all_ops()) {
    std::string label = op->spec().name;
    for (const std::string& device : devices) {
      const auto choose = [&](Problem problem) {
        std::tie(problem.device, problem.threads) = std::tie(device, threads);
        return look_up(profile, machine, *op, op->canonical(problem), true).choice.config;
      };
      if (!op->runs_on(device)) continue;
      for (const std::string& line : op->describe(device != "cpu", choose)) {
        text += fmt::format("{:<10}{}{}\n", std::exchange(label, ""), device == "cpu" ? "" : device + " ", line);
      }
    }
  }
  return text;
}

}  // namespace tftune
