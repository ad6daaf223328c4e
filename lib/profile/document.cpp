#include "profile/document.hpp"

#include <cstring>

#include "base/text.hpp"
#include "problem/json.hpp"
#include "profile/format.hpp"
#include "tftune/error.hpp"

namespace tftune {
namespace {

/// Null if `json` is no object or lacks the member.
const Json& member_or_null(const Json& json, const char* key) {
  static const Json null;
  const auto member = json.find(key);
  return member == json.end() ? null : *member;
}

/// Orders texts as versions: "580.9" comes before "580.10".
struct DriverName {
  std::string text;

  bool operator==(const DriverName&) const = default;
  bool operator<(const DriverName& other) const { return strverscmp(text.c_str(), other.text.c_str()) < 0; }
};

/// Of two entries for one problem, the higher rank is kept. Entries of equal rank are the same measurement. An unknown
/// op's entry may have any form, so a part that is missing ranks last.
auto rank_of(const Json& entry) {
  const Json& evidence = member_or_null(entry, "evidence");
  const auto lowest = [&](const char* key) {
    const Json& number = member_or_null(evidence, key);
    return number.is_number() ? -number.get<double>() : -HUGE_VAL;
  };
  const Json& revision = member_or_null(entry, "revision");
  const Json& driver = member_or_null(entry, "driver");
  return std::tuple(revision.is_number() ? revision.get<double>() : -HUGE_VAL,
                    DriverName{driver.is_string() ? driver.get<std::string>() : ""},
                    member_or_null(evidence, "unchecked") != true, lowest("ratio_high"), lowest("ratio"),
                    lowest("ratio_low"), lowest("tuned_ns"), lowest("default_ns"),
                    dump(member_or_null(entry, "config")));
}

/// A GPU is known by its ids alone, since drivers spell its name in several ways.
std::string identity_of(Hardware hardware) {
  if (hardware.kind == "gpu") hardware.name.clear();
  return dump(hardware_json(hardware));
}

/// An object on one line, but for its list `key`, whose items have a line each.
std::string with_lines(Json& object, const char* key, const std::function<std::string(Json&)>& item_text) {
  if (!member_or_null(object, key).is_array()) return dump(object);
  std::vector<std::string> items;
  for (Json& item : object[key]) items.push_back(item_text(item));
  object.erase(key);
  std::string others = dump(object);
  others.pop_back();
  return fmt::format("{},\"{}\":[\n{}]}}", others, key, fmt::join(items, ",\n"));
}

}  // namespace

Json entry_key(const Json& entry) {
  Json rest = entry.at("problem");
  Json known;
  try {
    known = problem_json(problem_from(rest));
  } catch (const Error&) {
    known = rest;
  }
  Json key = Json::array();
  for (const char* field : {"op", "dtype", "attributes", "shape", "threads", "cache"}) {
    key.push_back(std::move(known[field]));
    rest.erase(field);
  }
  rest.erase("device");
  key.push_back(std::move(rest));
  return key;
}

std::string profile_text(Json profile, bool compact) {
  std::multimap<std::string, Json> sorted;
  for (Json& section : profile["devices"]) {
    std::string key = dump(section["hardware"]);
    sorted.emplace(std::move(key), std::move(section));
  }
  profile["devices"].clear();
  for (auto& [key, section] : sorted) profile["devices"].push_back(std::move(section));
  if (!compact) return dump(profile, 2) + "\n";
  const auto section_text = [](Json& section) {
    return with_lines(section, "entries", [](Json& entry) { return dump(entry); });
  };
  return with_lines(profile, "devices", section_text) + "\n";
}

void ProfileDocument::add_file(const std::filesystem::path& file, const SectionFilter& keep) {
  add(read_profile_json(file, keep));
}

void ProfileDocument::add(Json profile) {
  for (Json& section : profile["devices"]) add_section(std::move(section));
  profile.erase("devices");
  profile.erase("format");
  join(fields_, std::move(profile), "");
}

size_t ProfileDocument::fill_from(Json earlier) {
  ProfileDocument other;
  other.add(std::move(earlier));
  const auto fill_members = [](Json& kept, Json& from) {
    kept.get_ref<Json::object_t&>().merge(from.get_ref<Json::object_t&>());
  };
  fill_members(fields_, other.fields_);
  size_t added = 0;
  for (auto& [identity, from] : other.devices_) {
    Device& device = devices_.try_emplace(identity, Device{from.hardware, Json::object(), {}}).first->second;
    fill_members(device.fields, from.fields);
    const size_t before = device.entries.size();
    device.entries.merge(from.entries);
    added += device.entries.size() - before;
  }
  return added;
}

void ProfileDocument::add_section(Json section) {
  if (!is_known_kind(section["hardware"])) {
    Device& device = devices_[dump(section)];
    device.fields = std::move(section);
    return;
  }
  const Hardware hardware = hardware_from(section["hardware"]);
  Device& device = devices_.try_emplace(identity_of(hardware), Device{hardware, Json::object(), {}}).first->second;
  for (Json& entry : section["entries"]) add_entry(device, std::move(entry));
  section.erase("entries");
  join(device.fields, std::move(section), "");
}

void ProfileDocument::add_entry(Device& device, Json entry) {
  Json& kept = device.entries[entry_key(entry)];
  if (kept.is_null()) {
    kept = std::move(entry);
    return;
  }
  const auto kept_rank = rank_of(kept);
  const auto rank = rank_of(entry);
  if (rank == kept_rank) return join(kept, std::move(entry), "");
  ++conflicts_;
  if (kept_rank < rank) kept = std::move(entry);
}

/// Objects merge member by member. Otherwise an object beats a non-object, or else the text that sorts last wins.
void ProfileDocument::join(Json& kept, Json other, const std::string& name) {
  if (kept.is_object() && other.is_object()) {
    for (auto& [key, value] : other.get_ref<Json::object_t&>()) {
      if (kept.contains(key)) {
        join(kept[key], std::move(value), key);
      } else {
        kept[key] = std::move(value);
      }
    }
    return;
  }
  if (kept != other) clashing_fields_.insert(name);
  if (std::pair(kept.is_object(), dump(kept)) < std::pair(other.is_object(), dump(other))) kept = std::move(other);
}

Json ProfileDocument::release() {
  Json profile = std::move(fields_);
  Json& sections = profile["devices"] = Json::array();
  for (auto& [identity, device] : devices_) {
    Json& section = sections.emplace_back(std::move(device.fields));
    if (!device.hardware) continue;
    Json& entries = section["entries"] = Json::array();
    for (auto& [key, entry] : device.entries) entries.push_back(std::move(entry));
  }
  *this = {};
  return profile;
}

}  // namespace tftune
