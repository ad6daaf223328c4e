// The parts of a Context, for the layers above. Each part is a class of its own; only context.cpp joins them.
#pragma once

#include "runtime/active_profile.hpp"
#include "runtime/plan_cache.hpp"

namespace tftune {

Devices& devices_of(const Context& context);
ActiveProfile& profile_of(const Context& context);
PlanCache& plan_cache_of(const Context& context);

inline Isa kernel_isa(const Context& context) { return devices_of(context).isa; }

}  // namespace tftune
