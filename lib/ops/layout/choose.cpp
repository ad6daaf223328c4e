#include <algorithm>

#include "machine/isa.hpp"
#include "ops/layout/layer.hpp"
#include "profile/lookup.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

/// An entry's speeds and ratio are over the default of the release that tuned it, whose own speed is stored as 1.
/// An entry without speeds is from a release whose default was the rule's layout.
std::map<std::string, double> speeds_over_default(const Evidence& evidence, const std::string& winner,
                                                  const std::string& rule) {
  std::map<std::string, double> speeds = evidence.speeds;
  if (speeds.empty()) speeds[rule] = 1;
  speeds[winner] = 1 / evidence.ratio.estimate;  // This rests on more samples.
  return speeds;
}

/// Empty if `base` was not timed.
std::map<std::string, double> speeds_over(const std::string& base, std::map<std::string, double> speeds) {
  const double unit = speeds.contains(base) ? speeds.at(base) : 0;
  if (!(unit > 0)) return {};
  for (auto& named : speeds) named.second /= unit;
  return speeds;
}

}  // namespace

LayoutChoice choose_layout(const Context& context, const LayerDescription& layer, const LayoutOptions& options) {
  const Problem problem =
      profile_of(context).choose(layout_op(), layer_problem(layer), {.threads = options.threads}).problem;
  const LayerDescription checked = layer_of(problem);
  if (options.device != "cpu") {
    const bool matrix_units = devices_of(context).find_gpu(options.device).matrix_units;
    return {.layout = layout_by_rule(checked, matrix_units),
            .reason = fmt::format("a rule of thumb for a device {} matrix units: layouts are timed only on CPUs",
                                  matrix_units ? "with" : "without")};
  }
  CallCounter(problem).count();

  const auto loaded = profile_of(context).current();
  const Lookup found = look_up(loaded->profile, devices_of(context).machine(false), layout_op(), problem, true);
  const Choice& choice = found.choice;
  const Entry* const entry = found.entry;
  const auto by_default = [&](std::string_view why) {
    return LayoutChoice{.layout = default_layout(context.cpu(), checked, options.allow_blocked),
                        .reason = fmt::format("the default for CPUs, not a measurement of this one: {}", why)};
  };
  if (entry == nullptr) return by_default(choice.reason);

  const std::string rule = layout_by_rule(checked, has_extension(context.cpu(), "amx_tile"));
  const std::string winner =
      checked_layout_name(text_knob(choice.config, "layout"), output_dims(layer_of(choice.problem)));
  LayoutChoice measured{winner, choice.source, speeds_over_default(entry->evidence, winner, rule),
                        entry->evidence.kernels, choice.reason};
  const std::vector<std::string> possible = layouts_for(context.cpu(), checked);
  std::erase_if(measured.speeds, [&](const auto& named) {
    return std::ranges::count(possible, named.first) == 0 || (!options.allow_blocked && channel_block(named.first) > 0);
  });
  if (measured.speeds.empty()) return by_default("its entry timed no plain layout");
  if (!measured.speeds.contains(measured.layout)) {
    if (choice.source != Source::exact) return by_default("only a blocked layout was timed near this shape");
    const auto speed = [](const auto& named) { return named.second; };
    measured.layout = std::ranges::max_element(measured.speeds, {}, speed)->first;
    measured.reason = "the fastest plain layout, by " + choice.reason;
  }
  measured.speeds = speeds_over(rule, measured.speeds);
  return measured;
}

}  // namespace tftune
