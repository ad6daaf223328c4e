#include "profile/lookup.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "problem/text.hpp"
#include "problem/user_op.hpp"

namespace tftune {
namespace {

/// Finds the nearest entry whose config is legal. It walks outwards from the problem along one dimension after another,
/// and stops wherever no nearer entry can lie.
class NearestEntry {
 public:
  NearestEntry(const Machine& machine, const Op& op, bool any_cache, Lookup& found)
      : machine_(machine),
        op_(op),
        any_cache_(any_cache && problem_of(found).cache == CacheState::hot),
        found_(found) {}

  void search(const Section& section, Match closeness) {
    const auto points = section.index.find(position_.kind);
    if (points == section.index.end()) return;
    section_ = &section;
    closeness_ = closeness;
    walk(points->second, 0, 0);
  }

  bool exact = false;
  bool any_near = false;
  Match match = Match::none;

 private:
  static const Problem& problem_of(const Lookup& found) { return found.choice.problem; }

  /// The points agree in all axes before `axis`, and in those are `distance` from the problem.
  void walk(std::span<const Section::Point> points, size_t axis, double distance) {
    if (axis == position_.octaves.size()) {
      for (const Section::Point& point : points) consider(section_->entries[point.second], distance);
      return;
    }
    const auto at = [axis](const Section::Point& point) { return point.first[axis]; };
    const double own = position_.octaves[axis];
    auto above = std::ranges::lower_bound(points, own, {}, at);
    for (auto below = above;;) {
      const double down = below == points.begin() ? HUGE_VAL : own - at(below[-1]);
      const double up = above == points.end() ? HUGE_VAL : at(*above) - own;
      const double step = std::min(down, up);
      if (step > cutoff_octaves || distance + step > std::get<0>(best_) + 1e-6) return;
      const double next = at(down < up ? below[-1] : *above);
      const std::span run(std::ranges::lower_bound(points, next, {}, at),
                          std::ranges::upper_bound(points, next, {}, at));
      walk(run, axis + 1, distance + step);
      down < up ? below = run.begin() : above = run.end();
    }
  }

  void consider(const Entry& entry, double distance) {
    const Problem& problem = problem_of(found_);
    const bool other_cache = entry.problem.cache != problem.cache;
    // The other cache state counts as one dimension at the cut-off.
    if (other_cache && !any_cache_) distance += cutoff_octaves + 1e-3;
    distance += std::abs(std::log2(static_cast<double>(entry.problem.threads) / problem.threads));
    const bool own = distance == 0 && entry.problem.shape == problem.shape;
    const Rank rank{std::round(distance * 1e6) / 1e6, !own, closeness_ != Match::exact, other_cache, section_, &entry};
    any_near = true;
    if (best_ < rank) return;
    Config config = adapt(machine_, op_, entry, problem, found_.defaults);
    if (const auto reason = op_.why_illegal(machine_, problem, found_.defaults, config)) {
      if (own) found_.fault = fmt::format("the entry for {} is not usable: {}", to_string(problem), *reason);
      return;
    }
    if (own && closeness_ == Match::exact) found_.fault.clear();
    std::tie(best_, exact, match) = std::tie(rank, own, closeness_);
    found_.entry = &entry;
    found_.hardware = &section_->hardware;
    found_.choice.config = std::move(config);
  }

  /// The lower is preferred. The addresses put ties in the order of the file.
  using Rank = std::tuple<double, bool, bool, bool, const Section*, const Entry*>;

  const Machine& machine_;
  const Op& op_;
  bool any_cache_;
  Lookup& found_;
  Position position_ = position_of(problem_of(found_));
  const Section* section_ = nullptr;
  Match closeness_ = Match::none;
  Rank best_{HUGE_VAL, true, true, true, nullptr, nullptr};
};

std::string gain_in_words(const Evidence& evidence) {
  if (!evidence.baseline.empty()) return "where it works";
  if (!evidence.ratio.is_gain()) return "where nothing beat the default";
  return fmt::format("{:.2f}x as fast as the default", 1 / evidence.ratio.estimate);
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
  if (!evidence.baseline.empty())
    remarks.push_back(fmt::format("the default failed, so {} stood in for it", to_string(evidence.baseline)));
  if (evidence.conditions && evidence.conditions->disturbed())
    remarks.push_back("measured under load: " + to_string(*evidence.conditions));
  if (evidence.unchecked) remarks.emplace_back("output unchecked");
  std::vector<std::string> speeds;
  for (const auto& [name, speed] : evidence.speeds) speeds.push_back(fmt::format("{} {:.2f}x", name, speed));
  if (!speeds.empty()) remarks.push_back(fmt::format("speeds: {}", fmt::join(speeds, ", ")));
  return fmt::format("{}", fmt::join(remarks, "; "));
}

Config adapt(const Machine& machine, const Op& op, const Entry& entry, const Problem& problem, const Config& defaults) {
  Config config = entry.config;
  const bool cpu_kernel = !is_user_op(problem.op) && defaults.contains("threads");
  if (cpu_kernel && (entry.problem.shape != problem.shape || entry.problem.threads != problem.threads)) {
    // A CPU kernel's defaults follow the shape. What the search left at its default says nothing for another shape.
    const Config own_defaults = op.default_config(machine, entry.problem);
    std::erase_if(config, [&](const auto& knob) { return std::ranges::count(own_defaults, knob) > 0; });
    for (const KnobSpec& knob : op.spec().knobs) {
      if (knob.local && defaults.contains(knob.name) && own_defaults.at(knob.name) != defaults.at(knob.name))
        config.erase(knob.name);
    }
  }
  config.insert(defaults.begin(), defaults.end());
  if (int64_t* threads = cpu_kernel ? std::get_if<int64_t>(&config.at("threads")) : nullptr) {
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
  NearestEntry nearest(machine, op, any_cache, found);
  bool known_hardware = false;
  for (const Section& section : profile.sections) {
    const Match closeness = match(section.hardware, hardware);
    known_hardware |= closeness != Match::none;
    if (closeness != Match::none) nearest.search(section, closeness);
  }
  if (found.entry == nullptr) {
    choice.config = found.defaults;
    choice.reason = !found.fault.empty() ? found.fault
                    : nearest.any_near   ? "no entry near this shape is legal for it"
                    : known_hardware
                        ? fmt::format("no entry with these attributes within {}x of this shape", nearest_cutoff)
                        : "no profile has entries for this hardware";
    return found;
  }
  Problem stored = found.entry->problem;
  stored.device = problem.device;
  found.stale = why_stale(*found.entry, op, driver_of(machine, problem));
  const std::string remarks = remarks_on(found.entry->evidence);
  choice.source = nearest.exact ? Source::exact : Source::nearest;
  choice.reason = fmt::format(
      "{}, tuned on {} hardware, {}{}{}", nearest.exact ? "this problem's entry" : "the entry for " + to_string(stored),
      nearest.match == Match::exact ? "this" : "similar", gain_in_words(found.entry->evidence),
      remarks.empty() ? "" : "; " + remarks, found.stale.empty() ? "" : "; stale: " + found.stale);
  if (nearest.exact) choice.problem.cache = stored.cache;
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
