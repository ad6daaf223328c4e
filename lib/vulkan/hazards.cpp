#include "vulkan/hazards.hpp"

#include <algorithm>

namespace tftune::vulkan {

bool HazardTracker::meets(const Ranges& ranges, const Touch& touch) {
  const auto after = ranges.lower_bound(touch.end);
  return touch.begin < touch.end && after != ranges.begin() && std::prev(after)->second > touch.begin;
}

void HazardTracker::add(Ranges& ranges, Touch touch) {
  if (touch.begin == touch.end) return;
  while (meets(ranges, touch)) {
    const auto met = std::prev(ranges.lower_bound(touch.end));
    touch.begin = std::min(touch.begin, met->first);
    touch.end = std::max(touch.end, met->second);
    ranges.erase(met);
  }
  ranges.emplace(touch.begin, touch.end);
}

bool HazardTracker::needs_barrier(std::span<const Touch> command) {
  const bool hazard = std::ranges::any_of(
      command, [&](const Touch& touch) { return meets(written_, touch) || (touch.writes && meets(read_, touch)); });
  if (hazard) clear();
  for (const Touch& touch : command) add(touch.writes ? written_ : read_, touch);
  return hazard;
}

void HazardTracker::clear() {
  read_.clear();
  written_.clear();
}

}  // namespace tftune::vulkan
