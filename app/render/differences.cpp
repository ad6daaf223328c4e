// The output of `tftune profile diff`.
#include "profile/format.hpp"
#include "render/profiles.hpp"
#include "render/terminal.hpp"
#include "tftune/error.hpp"

namespace tftune::app {
namespace {

/// Nothing if there is no entry, or it has a form that only a later release reads.
std::optional<Entry> readable_entry(const Json* json) {
  try {
    return json == nullptr ? std::nullopt : std::optional(entry_from(*json));
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// "name old -> new" for each member that differs.
void add_member_changes(const Json& before, const Json& after, std::vector<std::string>& changes) {
  const auto shown = [](const Json& object, const std::string& name) {
    if (!object.contains(name)) return std::string("none");
    return object[name].is_string() ? object[name].get<std::string>() : dump(object[name]);
  };
  Json both = before;
  both.update(after);
  for (const auto& member : both.items()) {
    const std::string& name = member.key();
    if (before.contains(name) && after.contains(name) && before[name] == after[name]) continue;
    if (name == "problem") continue;
    const Json one = before.value(name, Json());
    const Json other = after.value(name, Json());
    if (name == "config" && one.is_object() && other.is_object()) {
      add_member_changes(one, other, changes);
    } else if (name == "evidence") {
      if (changes.empty()) changes.emplace_back("new evidence");
    } else {
      changes.push_back(fmt::format("{} {} -> {}", name, shown(before, name), shown(after, name)));
    }
  }
}

std::vector<std::string> difference_row(const EntryDifference& difference, bool on_cpu) {
  const std::optional<Entry> before = readable_entry(difference.before);
  const std::optional<Entry> after = readable_entry(difference.after);
  const std::optional<Entry>& either = after ? after : before;
  const Json& spelled = difference.after != nullptr ? *difference.after : *difference.before;
  std::vector<std::string> speedups;
  for (const auto& entry : {before, after}) {
    if (entry) speedups.push_back(fmt::format("{:.2f}x", 1 / entry->evidence.ratio.estimate));
  }
  std::vector<std::string> details;
  if (difference.before != nullptr && difference.after != nullptr) {
    add_member_changes(*difference.before, *difference.after, details);
  } else {
    details.push_back(either ? to_string(either->config) : dump(spelled.value("config", Json::object())));
  }
  return {to_string(difference.change), either ? short_name(either->problem) : dump(spelled["problem"]),
          either && on_cpu ? std::to_string(either->problem.threads) : "-",
          fmt::format("{}", fmt::join(speedups, " -> ")), fmt::format("{}", fmt::join(details, ", "))};
}

std::string device_difference_text(const DeviceDifference& difference) {
  const std::optional<Hardware>& hardware = difference.device->hardware;
  if (!hardware)
    return fmt::format("{}: {}\n", dump(difference.device->fields["hardware"]), to_string(difference.change));
  std::string text = to_string(*hardware) + ": ";
  if (difference.change != Change::changed) text += to_string(difference.change) + "; ";
  text += "entries";
  for (const Change change : {Change::added, Change::removed, Change::changed, Change::updated}) {
    const auto count = std::ranges::count(difference.entries, change, &EntryDifference::change);
    if (count > 0) text += fmt::format(" {}: {},", to_string(change), count);
  }
  text += fmt::format(" the same: {}\n", difference.same_entries);
  if (!difference.fields.empty()) text += fmt::format("Fields that differ: {}\n", fmt::join(difference.fields, ", "));
  Table table({"", "problem", ">threads", "speed-up", "config"});
  for (const EntryDifference& entry : difference.entries) table.add(difference_row(entry, hardware->kind == "cpu"));
  return difference.entries.empty() ? text : text + table.text();
}

}  // namespace

std::string difference_text(const ProfileDifference& difference) {
  if (difference.empty()) return "The profiles are the same.\n";
  std::vector<std::string> parts;
  if (!difference.fields.empty())
    parts.push_back(fmt::format("Fields that differ: {}\n", fmt::join(difference.fields, ", ")));
  std::ranges::transform(difference.devices, std::back_inserter(parts), device_difference_text);
  return fmt::format("{}", fmt::join(parts, "\n"));
}

Json difference_json(const ProfileDifference& difference) {
  Json devices = Json::array();
  for (const DeviceDifference& device : difference.devices) {
    Json entries = Json::array();
    for (const EntryDifference& entry : device.entries) {
      entries.push_back({{"change", to_string(entry.change)},
                         {"old", entry.before != nullptr ? *entry.before : Json()},
                         {"new", entry.after != nullptr ? *entry.after : Json()}});
    }
    devices.push_back({{"hardware", device.device->fields["hardware"]},
                       {"change", to_string(device.change)},
                       {"fields", device.fields},
                       {"same_entries", device.same_entries},
                       {"entries", std::move(entries)}});
  }
  return {{"same", difference.empty()}, {"fields", difference.fields}, {"devices", std::move(devices)}};
}

}  // namespace tftune::app
