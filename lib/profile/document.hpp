// Profiles as their files spell them. Unlike a Profile, a ProfileDocument keeps the fields, ops and kinds of device
// that this release does not know, so it is what merging, comparing and extracting work on.
#pragma once

#include <map>
#include <set>

#include "profile/migration.hpp"
#include "profile/profile.hpp"

namespace tftune {

/// An entry with a hashed revision has this field: when it was stored, in milliseconds since 1970.
constexpr const char* stored_at_key = "stored_at_ms";

/// Whether the entry's revision is a hash, as a spec's is, and no count.
bool has_hashed_revision(const Json& entry);

/// Sorts entries by op, then by the rest of the problem, with numbers in numeric order. Spellings that are read alike
/// have one key. Its last element holds the problem's unknown fields. `kind` is that of the device.
Json entry_key(const Json& entry, const std::string& kind);

/// Puts a file's sections in their order, and returns its text: indented, or `compact` with a line for each entry.
std::string profile_text(Json profile, bool compact = false);

/// The union of any number of files. Adding is commutative and idempotent. It is associative too, unless a hashed
/// revision was stored both before and after another. docs/reference/profiles.md has the rule.
class ProfileDocument {
 public:
  /// The best entry of one revision.
  struct Contender {  // NOLINT(bugprone-exception-escape): as for Device
    Json entry;
    double last_stored_ms;
  };

  struct Device {                      // NOLINT(bugprone-exception-escape): a null Json cannot throw
    std::optional<Hardware> hardware;  ///< Nothing for an unknown kind, whose section is all in `fields`.
    Json fields;                       ///< The section without its entries.
    std::map<Json, Json> entries;      ///< By entry_key.
    std::map<Json, std::map<double, Contender>> contenders{};  ///< For a key that came twice, by revision.
  };

  /// Adds a file, or with `keep` only the sections that it accepts. Throws, and adds nothing, if it is no profile.
  void add_file(const std::filesystem::path& file, const SectionFilter& keep = {});

  /// Adds a profile that parse_profile accepts.
  void add(Json profile);

  /// Adds what only `other` has, whatever the rank of its other entries. Returns how many entries that is.
  size_t fill_from(ProfileDocument other);

  /// Removes the entries for problems that `other` has too, and the devices of which nothing is then left.
  void drop(const ProfileDocument& other);

  bool has_device(const Hardware& hardware) const;

  /// Keyed by a string that identifies the hardware.
  const std::map<std::string, Device>& devices() const { return devices_; }

  /// The top-level fields other than "devices".
  const Json& fields() const { return fields_; }

  /// The problem's op, for each time that two different measurements of one problem had to be merged.
  const std::multiset<std::string>& conflicts() const { return conflicts_; }

  /// The names of other fields for which the files had different values.
  const std::set<std::string>& clashing_fields() const { return clashing_fields_; }

  /// The whole as one profile; leaves the document empty.
  Json release();

 private:
  void add_section(Json section);
  void add_entry(Device& device, Json entry);
  void join(Json& kept, Json other, const std::string& name);

  Json fields_{{"format", stored_format}};
  std::map<std::string, Device> devices_;
  std::multiset<std::string> conflicts_;
  std::set<std::string> clashing_fields_;
};

}  // namespace tftune
