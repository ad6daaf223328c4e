#include "profile/difference.hpp"

#include <array>

namespace tftune {
namespace {

/// Calls `visit` for each key of either map, in order, with the two values; a missing one is null.
template <class Map, class Visit>
void for_each_pair(const Map& before, const Map& after, const Visit& visit) {
  auto one = before.begin();
  auto other = after.begin();
  while (one != before.end() || other != after.end()) {
    const bool in_before = other == after.end() || (one != before.end() && !(other->first < one->first));
    const bool in_after = one == before.end() || (other != after.end() && !(one->first < other->first));
    visit(in_before ? one->first : other->first, in_before ? &one->second : nullptr,
          in_after ? &other->second : nullptr);
    if (in_before) ++one;
    if (in_after) ++other;
  }
}

std::vector<std::string> differing_members(const Json& before, const Json& after) {
  std::vector<std::string> names;
  for_each_pair(before.get_ref<const Json::object_t&>(), after.get_ref<const Json::object_t&>(),
                [&](const std::string& name, const Json* one, const Json* other) {
                  if (one == nullptr || other == nullptr || *one != *other) names.push_back(name);
                });
  return names;
}

std::optional<Change> change_of(const Json* before, const Json* after) {
  if (before == nullptr) return Change::added;
  if (after == nullptr) return Change::removed;
  std::vector<std::string> members = differing_members(*before, *after);
  std::erase(members, "problem");
  if (members.empty()) return std::nullopt;
  return std::ranges::count(members, "config") > 0 ? Change::changed : Change::updated;
}

DeviceDifference compare_devices(const ProfileDocument::Device* before, const ProfileDocument::Device* after) {
  DeviceDifference result{before == nullptr  ? Change::added
                          : after == nullptr ? Change::removed
                                             : Change::changed,
                          after != nullptr ? after : before};
  const std::map<Json, Json> none;
  for_each_pair(before != nullptr ? before->entries : none, after != nullptr ? after->entries : none,
                [&](const Json& /*key*/, const Json* one, const Json* other) {
                  if (const auto change = change_of(one, other)) {
                    result.entries.push_back({*change, one, other});
                  } else {
                    ++result.same_entries;
                  }
                });
  if (before != nullptr && after != nullptr) result.fields = differing_members(before->fields, after->fields);
  return result;
}

}  // namespace

std::string to_string(Change change) {
  return std::array{"added", "removed", "changed", "updated"}.at(static_cast<size_t>(change));
}

ProfileDifference difference(const ProfileDocument& before, const ProfileDocument& after) {
  ProfileDifference result{{}, differing_members(before.fields(), after.fields())};
  for_each_pair(before.devices(), after.devices(), [&](const std::string& /*identity*/, auto* one, auto* other) {
    DeviceDifference device = compare_devices(one, other);
    if (device.change != Change::changed || !device.entries.empty() || !device.fields.empty()) {
      result.devices.push_back(std::move(device));
    }
  });
  return result;
}

}  // namespace tftune
