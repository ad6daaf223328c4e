
#include <algorithm>

#include "machine/isa.hpp"
#include "ops/layout/layer.hpp"
#include "profile/lookup.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"

namespace tftune {
namespace {

LayoutChoice choice_by_rule(const LayerDescription& layer, bool matrix_units, std::string_view why) {
  return {.layout = layout_by_rule(layer, matrix_units),
          .reason = fmt::format("a rule of thumb for a device {} matrix units, not a measurement: {}",
                                matrix_units ? "with" : "without", why)};
}

/// An entry whose layout is blocked cannot serve channels that fill no whole groups, but its plain layouts' speeds can.
Lookup look_up_layout(const Profile& profile, const Machine& machine, const Problem& problem) {
  Lookup found = look_up(profile, machine, layout_op(), problem, true);
  if (found.entry != nullptr || problem.shape.at("dims").size() != 4) return found;
  const int64_t block = channel_block(blocked_layout(machine.cpu));
  Problem rounded = problem;
  int64_t& channels = rounded.shape.at("dims")[1];
  if (channels > block || !rounded.shape.contains("outputs")) channels = round_up(channels, block);
  if (rounded.shape.contains("outputs")) rounded.shape["outputs"] = {round_up(dimension(problem, "outputs"), block)};
  Lookup near = look_up(profile, machine, layout_op(), rounded, true);
  if (near.entry == nullptr) return found;
  near.choice.source = Source::nearest;
  near.choice.reason = fmt::format("with the channels rounded up to groups of {}, {}", block, near.choice.reason);
  return near;
}

}  // namespace

LayoutChoice choose_layout(const Context& context, const LayerDescription& layer, const LayoutOptions& options) {
  const Problem problem =
      profile_of(context).choose(layout_op(), layer_problem(layer), {.threads = options.threads}).problem;
  const LayerDescription checked = layer_of(problem);
  if (options.device != "cpu") {
    return choice_by_rule(checked, devices_of(context).find_gpu(options.device).matrix_units,
                          "layouts are timed only on CPUs");
  }
  CallCounter(problem).count();

  const auto loaded = profile_of(context).current();
  const Lookup found = look_up_layout(loaded->profile, devices_of(context).machine(false), problem);
  const Choice& choice = found.choice;
  const Entry* const entry = found.entry;
  const bool matrix_units = has_extension(context.cpu(), "amx_tile");
  if (entry == nullptr) return choice_by_rule(checked, matrix_units, choice.reason);

  LayoutChoice measured{checked_layout_name(text_knob(choice.config, "layout"), output_dims(layer_of(choice.problem))),
                        choice.source, entry->evidence.speeds, entry->evidence.kernels, choice.reason};
  measured.speeds[layout_by_rule(checked, matrix_units)] = 1;
  measured.speeds[measured.layout] = 1 / entry->evidence.ratio.estimate;  // This rests on more samples.
  const std::vector<std::string> possible = layouts_for(context.cpu(), checked);
  std::erase_if(measured.speeds, [&](const auto& named) {
    return std::ranges::count(possible, named.first) == 0 || (!options.allow_blocked && channel_block(named.first) > 0);
  });
  if (!measured.speeds.contains(measured.layout)) {
    const auto speed = [](const auto& named) { return named.second; };
    measured.layout = std::ranges::max_element(measured.speeds, {}, speed)->first;
    measured.reason = "the fastest plain layout, by " + choice.reason;
  }
  return measured;
}

}  // namespace tftune
