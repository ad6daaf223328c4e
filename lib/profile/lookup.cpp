#include "profile/lookup.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "problem/text.hpp"
#include "problem/user_op.hpp"

namespace tftune {
namespace {

/// A scaled knob stays a multiple of this, which every op accepts.
constexpr int64_t piece_granule = 16;

double octaves_between(int64_t one, int64_t other) {
  return std::abs(std::log2(static_cast<double>(one) / static_cast<double>(other)));
}

/// The octaves between two shapes of one kind, for each extent in which they differ.
std::vector<double> steps_between(const Shape& one, const Shape& other) {
  std::vector<double> steps;
  for (const auto& [name, extents] : one) {
    for (size_t place = 0; place < extents.size(); ++place) {
      const int64_t theirs = other.at(name)[place];
      if (extents[place] != theirs) steps.push_back(octaves_between(extents[place], theirs));
    }
  }
  return steps;
}

/// Finds the nearest entry that `accepts` takes and whose config is legal. It walks outwards from the problem along one
/// dimension after another, and stops wherever no nearer entry can lie.
class NearestEntry {
 public:
  NearestEntry(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem,
               const Config& defaults, std::function<bool(const Entry&)> accepts)
      : machine_(machine), op_(op), problem_(problem), defaults_(defaults), accepts_(std::move(accepts)) {
    const Hardware present = hardware_of(machine, problem);
    for (const Section& one : profile.sections) {
      section_ = &one;
      closeness_ = tftune::match(one.hardware, present);
      if (closeness_ == Match::none) continue;
      known_hardware = true;
      if (const auto points = one.index.find(position_.kind); points != one.index.end()) walk(points->second, 0, 0);
    }
  }

  const Entry* found = nullptr;
  const Hardware* hardware = nullptr;
  Config config;
  Match match = Match::none;
  bool exact = false;
  bool known_hardware = false;
  std::string fault;  ///< As Lookup::fault.

 private:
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
    const bool other_cache = entry.problem.cache != problem_.cache;
    distance += octaves_between(entry.problem.threads, problem_.threads);
    const bool own = distance == 0 && entry.problem.shape == problem_.shape;
    const Rank rank{std::round(distance * 1e6) / 1e6,
                    !own,
                    closeness_ != Match::exact,
                    other_cache,
                    !entry.evidence.without.empty(),
                    section_,
                    &entry};
    if (best_ < rank || !accepts_(entry)) return;
    Config adapted = adapt(machine_, op_, entry, problem_, defaults_);
    if (const auto reason = op_.why_illegal(machine_, problem_, defaults_, adapted)) {
      if (own) fault = fmt::format("the entry for {} is not usable: {}", to_string(problem_), *reason);
      return;
    }
    if (own && closeness_ == Match::exact) fault.clear();
    std::tie(best_, exact, match) = std::tie(rank, own, closeness_);
    found = &entry;
    hardware = &section_->hardware;
    config = std::move(adapted);
  }

  /// The lower is preferred. The addresses put ties in the order of the file.
  using Rank = std::tuple<double, bool, bool, bool, bool, const Section*, const Entry*>;

  const Machine& machine_;
  const Op& op_;
  const Problem& problem_;
  const Config& defaults_;
  std::function<bool(const Entry&)> accepts_;
  Position position_ = position_of(problem_);
  const Section* section_ = nullptr;
  Match closeness_ = Match::none;
  Rank best_{HUGE_VAL, true, true, true, true, nullptr, nullptr};
};

Staleness staleness_of(const Entry& entry, const Op& op, const std::string& driver) {
  if (entry.revision != op.spec().revision && op.spec().revision != 0) return Staleness::revision;
  return entry.driver == driver ? Staleness::none : Staleness::driver;
}

bool any_entry(const Entry& /*entry*/) { return true; }

/// Whether the default uses an extension that the entry was tuned without, and so may be far faster than it.
bool outclassed(const Machine& machine, const Op& op, const Entry& entry, const Problem& problem,
                const Config& defaults) {
  if (std::ranges::count(machine.cpu.isa, entry.evidence.without) == 0) return false;
  Machine lesser = machine;
  std::erase(lesser.cpu.isa, entry.evidence.without);
  return op.default_config(lesser, problem) != defaults;
}

/// Whether the entry's config is known to be no slower than the default on this problem, which is of the entry's kind.
bool reaches(const Machine& machine, const Op& op, const Entry& entry, const Problem& problem, const Config& defaults) {
  const Problem& tuned = entry.problem;
  const Evidence& evidence = entry.evidence;
  if (outclassed(machine, op, entry, problem, defaults)) return false;
  if (tuned.shape != problem.shape && staleness_of(entry, op, driver_of(machine, problem)) != Staleness::none)
    return false;
  if (is_user_op(problem.op)) {
    // A user's kernel is timed only at the shapes that the user gives. But if neither config's time falls as the size
    // grows, or grows faster than it, then a change of size by some factor can take no more than that from the gain.
    const std::vector<double> steps = steps_between(tuned.shape, problem.shape);
    const double octaves = std::accumulate(steps.begin(), steps.end(), octaves_between(tuned.threads, problem.threads));
    return octaves == 0 || !evidence.baseline.empty() || std::exp2(octaves) * evidence.ratio.high <= 1 + 1e-9;
  }
  if (!evidence.reach.holds(tuned.shape, problem.shape)) return false;
  if (tuned.threads == problem.threads) return true;
  // Under another thread budget, the measurement holds only if it was against the same default.
  Problem measured = problem;
  measured.threads = tuned.threads;
  return op.default_config(machine, measured) == defaults;
}

/// For a problem that has no entry near it. A Triton kernel has a hash of its code in the attribute `source`.
std::string why_none_is_near(const Profile& profile, const Problem& problem) {
  const auto any = [&](const auto& holds) {
    return std::ranges::any_of(profile.sections, [&](const Section& section) {
      return std::ranges::any_of(section.entries,
                                 [&](const Entry& entry) { return entry.problem.op == problem.op && holds(entry); });
    });
  };
  if (const auto source = problem.attributes.find("source"); source != problem.attributes.end()) {
    if (!any(any_entry)) return "the profile has no entry for this kernel";
    if (!any([&](const Entry& entry) { return std::ranges::count(entry.problem.attributes, *source) > 0; }))
      return "the kernel's code differs from the code that was tuned";
  }
  return fmt::format("no usable entry with these attributes within {}x of this shape", nearest_cutoff);
}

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
  const Staleness stale = staleness_of(entry, op, driver);
  if (stale == Staleness::none) return "";
  if (stale == Staleness::driver) return fmt::format("tuned with driver {}, which is now {}", entry.driver, driver);
  if (is_user_op(op.spec().name)) return "the kernel's revision, spec or sources have changed since it was tuned";
  return fmt::format("tuned for revision {} of {}, which is now at {}", entry.revision, op.spec().name,
                     op.spec().revision);
}

std::string remarks_on(const Evidence& evidence) {
  std::vector<std::string> remarks;
  if (!evidence.slice.empty()) remarks.push_back("timed on the slice " + format_shape(evidence.slice));
  if (const auto& [least, most] = evidence.reach; least != most)
    remarks.push_back(fmt::format("serves {} to {}", format_shape(least), format_shape(most)));
  if (!evidence.kernels.empty()) remarks.push_back("timed with the kernels of " + evidence.kernels);
  if (!evidence.without.empty()) remarks.push_back("tuned without " + evidence.without);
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
  if (!is_user_op(problem.op) && defaults.contains("threads") && entry.problem.shape != problem.shape) {
    // A CPU kernel's defaults follow the shape. What the search left at its default says nothing for another shape.
    const Config own_defaults = op.default_config(machine, entry.problem);
    // With several axes, a block is a tile, which suits the caches and not the size.
    const bool flat = std::ranges::all_of(problem.shape, [](const auto& named) { return named.second.size() == 1; });
    for (const KnobSpec& knob : op.spec().knobs) {
      const auto stored = config.find(knob.name);
      if (stored == config.end() || !defaults.contains(knob.name)) continue;
      const auto& usual = own_defaults.at(knob.name);
      if (int64_t* const piece = knob.scales && flat ? std::get_if<int64_t>(&stored->second) : nullptr) {
        const double scaled =
            static_cast<double>(*piece) * std::exp2(size_octaves(problem.shape) - size_octaves(entry.problem.shape));
        *piece = round_up(static_cast<int64_t>(std::clamp<double>(std::round(scaled), 1, max_elements)), piece_granule);
      } else if (stored->second == usual || (knob.local && usual != defaults.at(knob.name))) {
        config.erase(stored);
      }
    }
  }
  config.insert(defaults.begin(), defaults.end());
  return config;
}

std::optional<Config> nearest_config(const Profile& profile, const Machine& machine, const Op& op,
                                     const Problem& problem) {
  const Config defaults = op.default_config(machine, problem);
  const NearestEntry nearest(profile, machine, op, problem, defaults, any_entry);
  return nearest.found == nullptr ? std::nullopt : std::optional(nearest.config);
}

Lookup look_up(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem, bool any_cache) {
  Lookup found{.choice = {.problem = problem}, .defaults = op.default_config(machine, problem)};
  Choice& choice = found.choice;
  const auto same_cache = [&](const Entry& entry) {
    return entry.problem.cache == problem.cache || (any_cache && problem.cache == CacheState::hot);
  };
  const auto name_of = [&](const Entry& entry) {
    Problem stored = entry.problem;
    stored.device = problem.device;
    return "the entry for " + to_string(stored);
  };
  const NearestEntry serving(profile, machine, op, problem, found.defaults, [&](const Entry& entry) {
    return same_cache(entry) && reaches(machine, op, entry, problem, found.defaults);
  });
  found.fault = serving.fault;
  if (serving.found == nullptr) {
    const NearestEntry near(profile, machine, op, problem, found.defaults, any_entry);
    choice.config = found.defaults;
    choice.reason = !found.fault.empty()    ? found.fault
                    : near.found != nullptr ? name_of(*near.found) + " is not known to help here"
                    : near.known_hardware   ? why_none_is_near(profile, problem)
                                            : "no profile has entries for this hardware";
    return found;
  }
  const Entry& entry = *serving.found;
  found.entry = &entry;
  found.hardware = serving.hardware;
  found.stale = why_stale(entry, op, driver_of(machine, problem));
  choice.stale = staleness_of(entry, op, driver_of(machine, problem));
  choice.unchecked = entry.evidence.unchecked;
  // Such an entry holds the default of its day, which may be slower than today's.
  const bool outdated = choice.stale == Staleness::revision && !is_user_op(problem.op) &&
                        !entry.evidence.ratio.is_gain() && entry.evidence.baseline.empty();
  const std::string remarks = remarks_on(entry.evidence);
  choice.config = outdated ? found.defaults : serving.config;
  choice.source = serving.exact ? Source::exact : Source::nearest;
  choice.reason =
      fmt::format("{}, tuned on {} hardware, {}{}{}", serving.exact ? "this problem's entry" : name_of(entry),
                  serving.match == Match::exact ? "this" : "similar", gain_in_words(entry.evidence),
                  remarks.empty() ? "" : "; " + remarks, found.stale.empty() ? "" : "; stale: " + found.stale);
  if (serving.exact) choice.problem.cache = entry.problem.cache;
  return found;
}

bool covers(const Profile& profile, const Machine& machine, const Op& op, const Problem& problem) {
  const Config defaults = op.default_config(machine, problem);
  const auto counts = [&](const Entry& entry) {
    if (entry.problem.cache != problem.cache || outclassed(machine, op, entry, problem, defaults)) return false;
    return reaches(machine, op, entry, problem, defaults) ||
           (entry.problem.threads == problem.threads && steps_between(entry.problem.shape, problem.shape).size() == 1);
  };
  return NearestEntry(profile, machine, op, problem, defaults, counts).found != nullptr;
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
