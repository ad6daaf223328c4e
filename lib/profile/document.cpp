#include "profile/document.hpp"

#include <cmath>
#include <cstring>

#include "base/text.hpp"
#include "problem/json.hpp"
#include "problem/user_op.hpp"
#include "profile/format.hpp"
#include "profile/position.hpp"
#include "tftune/error.hpp"

namespace tftune {
namespace {

/// Null if `json` is no object or lacks the member.
const Json& member_or_null(const Json& json, const char* key) {
  static const Json null;
  const auto member = json.find(key);
  return member == json.end() ? null : *member;
}

double number_or_lowest(const Json& json, const char* key) {
  const Json& number = member_or_null(json, key);
  return number.is_number() ? number.get<double>() : -HUGE_VAL;
}

/// Nobody raises a revision this far by hand.
constexpr double least_hashed_revision = 1 << 16;

/// Orders texts as versions: "580.9" comes before "580.10".
struct DriverName {
  std::string text;

  bool operator==(const DriverName&) const = default;
  bool operator<(const DriverName& other) const { return strverscmp(text.c_str(), other.text.c_str()) < 0; }
};

/// Higher for a quieter measurement: one known to be quiet, then one of unknown conditions, then a disturbed one. Among
/// the last two kinds, a default that ran slower tells of a busier machine, and inflates the ratio. Its time is rounded
/// to a power of two, so that the usual differences between runs leave the decision to the ratios.
std::pair<int, double> quietness_of(const Json& entry) {
  const Json& evidence = member_or_null(entry, "evidence");
  const std::optional<Conditions> conditions = conditions_in(evidence);
  if (conditions && !conditions->disturbed()) return {2, 0};
  const Json& time = member_or_null(evidence, "default_ns");
  double octaves = time.is_number() && time.get<double>() > 0 ? std::log2(time.get<double>()) : HUGE_VAL;
  try {
    if (evidence.contains("slice"))
      octaves +=
          size_octaves(shape_from(object_at(entry["problem"], "shape"))) - size_octaves(shape_from(evidence["slice"]));
  } catch (const Error&) {
    octaves = HUGE_VAL;  // An unknown op's shapes may have any form.
  }
  return {conditions ? 0 : 1, -std::floor(octaves)};
}

/// Of two entries for one problem and revision, the higher rank is kept. Entries of equal rank are the same
/// measurement. An unknown op's entry may have any form, so a part that is missing ranks last.
auto rank_of(const Json& entry) {
  const Json& evidence = member_or_null(entry, "evidence");
  const auto lowest = [&](const char* key) {
    const Json& number = member_or_null(evidence, key);
    return number.is_number() ? -number.get<double>() : -HUGE_VAL;
  };
  const Json& driver = member_or_null(entry, "driver");
  return std::tuple(DriverName{driver.is_string() ? driver.get<std::string>() : ""},
                    member_or_null(evidence, "unchecked") != true, quietness_of(entry), !evidence.contains("without"),
                    lowest("ratio_high"), lowest("ratio"), lowest("ratio_low"), lowest("tuned_ns"),
                    lowest("default_ns"), dump(member_or_null(entry, "config")));
}

std::string device_key(const Hardware& hardware) { return dump(hardware_json(identity_of(hardware))); }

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

bool has_hashed_revision(const Json& entry) {
  const Json& op = member_or_null(member_or_null(entry, "problem"), "op");
  return op.is_string() && is_user_op(op.get_ref<const std::string&>()) &&
         number_or_lowest(entry, "revision") >= least_hashed_revision;
}

Json entry_key(const Json& entry, const std::string& kind) {
  Json rest = entry.at("problem");
  Json known;
  try {
    const Problem problem = problem_from(rest);
    known = problem_json(as_served(problem, kind).value_or(problem));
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

bool ProfileDocument::has_device(const Hardware& hardware) const { return devices_.contains(device_key(hardware)); }

void ProfileDocument::drop(const ProfileDocument& other) {
  for (auto device = devices_.begin(); device != devices_.end();) {
    const auto same = other.devices_.find(device->first);
    const bool shared = same != other.devices_.end();
    std::erase_if(device->second.entries,
                  [&](const auto& entry) { return shared && same->second.entries.contains(entry.first); });
    device = shared && device->second.entries.empty() ? devices_.erase(device) : std::next(device);
  }
}

size_t ProfileDocument::fill_from(ProfileDocument other) {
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
  Device& device = devices_.try_emplace(device_key(hardware), Device{hardware, Json::object(), {}}).first->second;
  for (Json& entry : section["entries"]) add_entry(device, std::move(entry));
  section.erase("entries");
  join(device.fields, std::move(section), "");
}

/// Hashes have no order, so the later of two is the one that was stored last, with any of its entries.
void ProfileDocument::add_entry(Device& device, Json entry) {
  const Json key = entry_key(entry, device.hardware->kind);
  Json& kept = device.entries[key];
  if (kept.is_null()) {
    kept = std::move(entry);
    return;
  }
  const auto revision_of = [](const Json& one) { return number_or_lowest(one, "revision"); };
  const auto stored_at = [](const Json& one) {
    return has_hashed_revision(one) ? number_or_lowest(one, stored_at_key) : 0;
  };
  if (revision_of(entry) != revision_of(kept) || rank_of(entry) != rank_of(kept)) conflicts_.insert(dump(key[0]));
  std::map<double, Contender>& contenders = device.contenders[key];
  contenders.try_emplace(revision_of(kept), Contender{kept, stored_at(kept)});
  Contender& same = contenders.try_emplace(revision_of(entry), Contender{entry, stored_at(entry)}).first->second;
  same.last_stored_ms = std::max(same.last_stored_ms, stored_at(entry));
  if (rank_of(same.entry) == rank_of(entry)) {
    join(same.entry, std::move(entry), "");
  } else if (rank_of(same.entry) < rank_of(entry)) {
    same.entry = std::move(entry);
  }
  kept = std::ranges::max_element(contenders, {}, [](const auto& contender) {
           const auto& [revision, best] = contender;
           return std::tuple(has_hashed_revision(best.entry) ? HUGE_VAL : revision, best.last_stored_ms,
                             rank_of(best.entry), revision);
         })->second.entry;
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
  if (kept != other && name != stored_at_key) clashing_fields_.insert(name);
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
