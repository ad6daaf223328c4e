// What every Plan::cached calls. A cached plan must not hold its Context, which would then never be destroyed.
#pragma once

#include "runtime/context.hpp"
#include "tftune/gpu.hpp"

namespace tftune {

/// The plan for `key`, from `make()` if the cache has none. `bytes(plan)` is the memory behind the plan's handle,
/// leaving out what its choice holds on the heap.
template <class Make, class Bytes, class Plan = std::invoke_result_t<Make>>
Plan cached_plan(const Context& context, const PlanKey& key, const Make& make, const Bytes& bytes) {
  PlanCache& cache = plan_cache_of(context);
  const PlanCache::Found found = cache.find(key);
  if (found.plan) return *static_cast<const Plan*>(found.plan.get());
  Plan plan = make();
  cache.keep(key, std::make_shared<const Plan>(plan), sizeof(Plan) + bytes(plan) + heap_bytes(plan.choice()), found);
  return plan;
}

/// Plans for an imported device are never cached: the application may destroy it as soon as its own plans are gone.
template <class Make, class Bytes>
auto cached_plan(const Gpu& gpu, PlanKey key, const Make& make, const Bytes& bytes) {
  if (!devices_of(gpu.context()).opened(gpu.device())) return make();
  key.add_device(gpu.info().index);
  return cached_plan(gpu.context(), key, make, bytes);
}

}  // namespace tftune
