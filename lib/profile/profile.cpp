#include "profile/profile.hpp"

#include <cmath>
#include <numeric>

#include "problem/op.hpp"
#include "profile/position.hpp"
#include "tftune/error.hpp"

namespace tftune {

std::string to_string(const Conditions& conditions) {
  // A throttled thread waits too, so the quota is named first.
  const bool throttled = Conditions{.throttled = conditions.throttled}.disturbed();
  const char* const cause = throttled                                ? "the cgroup's CPU quota throttled it"
                            : conditions.steal >= conditions.waiting ? "the hypervisor stole its CPU"
                                                                     : "it waited for a CPU that other work was using";
  return fmt::format("{} for {:.0f}% of the time", cause,
                     100 * (throttled ? conditions.throttled : conditions.worst()));
}

bool Reach::holds(const Shape& own, const Shape& shape) const {
  const auto at_most = [](const std::vector<int64_t>& low, const std::vector<int64_t>& high) {
    return std::ranges::equal(low, high, std::less_equal());
  };
  return shape == own || std::ranges::all_of(shape, [&](const auto& named) {
           const auto bound = [&](const Shape& side) {
             return (side.contains(named.first) ? side : own).at(named.first);
           };
           return at_most(bound(least), named.second) && at_most(named.second, bound(most));
         });
}

Position position_of(const Problem& problem) {
  Position position{problem.op + '\n' + problem.dtype, {}};
  for (const auto& [name, value] : problem.attributes)
    position.kind.append("\n").append(name).append("=").append(value);
  for (const auto& [name, extents] : problem.shape) {
    position.kind.append("\n").append(name).append(extents.size(), '*');
    for (const int64_t extent : extents) position.octaves.push_back(std::log2(static_cast<double>(extent)));
  }
  return position;
}

double size_octaves(const Shape& shape) {
  const std::vector<double> octaves = position_of({.shape = shape}).octaves;
  return std::accumulate(octaves.begin(), octaves.end(), 0.0);
}

std::optional<Problem> as_served(const Problem& stored, const std::string& kind) {
  const Op* const op = find_op(stored.op);
  if (op == nullptr) return stored;
  Problem problem = stored;
  problem.device = kind;
  try {
    problem = op->canonical(std::move(problem));
  } catch (const Error&) {
    return std::nullopt;
  }
  problem.device = stored.device;
  return problem;
}

Section::Section(Hardware device, std::vector<Entry> stored) : hardware(std::move(device)), entries(std::move(stored)) {
  for (size_t place = 0; place < entries.size(); ++place) {
    auto problem = as_served(entries[place].problem, hardware.kind);
    if (!problem) continue;
    Position position = position_of(*problem);
    index[position.kind].emplace_back(std::move(position.octaves), place);
    entries[place].problem = std::move(*problem);
  }
  for (auto& [kind, points] : index) std::ranges::sort(points);
}

}  // namespace tftune
