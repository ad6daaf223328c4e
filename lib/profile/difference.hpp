// What changed between two profiles.
#pragma once

#include "profile/document.hpp"

namespace tftune {

/// An entry whose config stayed, while its evidence, revision, driver or another field did not, is `updated`.
enum class Change { added, removed, changed, updated };

std::string to_string(Change change);

struct EntryDifference {
  Change change;
  const Json* before;  ///< Null for an added entry.
  const Json* after;   ///< Null for a removed one.
};

struct DeviceDifference {
  Change change;                          ///< Added, removed or changed.
  const ProfileDocument::Device* device;  ///< The later one, if there are two.
  std::vector<EntryDifference> entries{};
  size_t same_entries = 0;
  std::vector<std::string> fields{};  ///< The section's other members that differ.
};

struct ProfileDifference {
  std::vector<DeviceDifference> devices;  ///< Only those that differ.
  std::vector<std::string> fields;

  bool empty() const { return devices.empty() && fields.empty(); }
};

/// The result points into both documents. Order, spacing and the spelling of a problem make no difference.
ProfileDifference difference(const ProfileDocument& before, const ProfileDocument& after);

}  // namespace tftune
