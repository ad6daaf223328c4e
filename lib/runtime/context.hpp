// The parts of a Context, for the layers above. Each part is a class of its own; only context.cpp joins them.
#pragma once

#include "runtime/active_profile.hpp"
#include "runtime/plan_cache.hpp"

namespace tftune {

Devices& devices_of(const Context& context);
ActiveProfile& profile_of(const Context& context);
PlanCache& plan_cache_of(const Context& context);

/// Asks for the permission to use AMX, which only a plan that is about to use it may do. If Linux refuses, the choice
/// becomes the default of a CPU without AMX.
void ask_for_amx(const Context& context, const Op& op, Choice& choice);

inline Isa kernel_isa(const Context& context) { return devices_of(context).isa; }

}  // namespace tftune
