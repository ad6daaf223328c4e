#include "profile/format.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "problem/json.hpp"
#include "problem/op.hpp"
#include "profile/migration.hpp"

namespace tftune {
namespace {

/// Four digits are more than any timing here has, and keep a diff readable.
double rounded(double value) {
  const std::string digits = fmt::format("{:.4g}", value);
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return value;
}

constexpr std::array cpu_texts{std::pair{"architecture", &Hardware::architecture},
                               std::pair{"microarchitecture", &Hardware::microarchitecture},
                               std::pair{"isa", &Hardware::isa}};

using NumberField = std::pair<const char*, int64_t Hardware::*>;

std::vector<NumberField> number_fields(const std::string& kind) {
  if (kind == "gpu") return {{"vendor_id", &Hardware::vendor_id}, {"device_id", &Hardware::device_id}};
  return {{"l1_bytes", &Hardware::l1_bytes},
          {"l2_bytes", &Hardware::l2_bytes},
          {"l3_bytes", &Hardware::l3_bytes},
          {"physical_cores", &Hardware::physical_cores},
          {"logical_cpus", &Hardware::logical_cpus}};
}

/// Reads entries and sections as the parser closes them, so that no more than one section is held beyond those kept.
class ProfileReader {
 public:
  /// `take` gets each section of a known kind that `keep` accepts. Those that `spelled` accepts stay in the parsed
  /// document; it gets null for an unknown kind.
  using Spelled = std::function<bool(const Hardware*)>;
  explicit ProfileReader(SectionVisitor take, Spelled spelled = {}, SectionFilter keep = {})
      : take_(std::move(take)), spelled_(std::move(spelled)), keep_(std::move(keep)) {}

  void operator()(const std::vector<std::string>& keys, Json& object) {
    if (keys.empty() || keys[0] != "devices") return;
    if (keys.size() == 1) close_section(object);
    if (keys.size() == 2 && keys[1] == "entries") close_entry(object);
  }

  /// Throws unless the whole was a profile.
  void finish(const Json& document) const {
    if (!document.is_object() || !document.contains("format")) {
      reject("not a tftune profile: it has no 'format' number");
    }
    require_known_format(document, "the profile");
    require_objects(document, "devices");
    if (first_fault_) reject("{}", *first_fault_);
  }

 private:
  static void require_objects(const Json& parent, const char* key) {
    if (!std::ranges::all_of(array_at(parent, key), &Json::is_object)) reject("'{}' must be a list of objects", key);
  }

  /// An op that this release does not know may have entries of any form.
  void read_entry(const Json& json) {
    const std::string& op = text_at(object_at(json, "problem"), "op");
    try {
      entries_.push_back(entry_from(json));
    } catch (const Error&) {
      if (find_op(lower_case(trim(op))) != nullptr) throw;
    }
  }

  void close_entry(Json& json) {
    ++entries_read_;
    migrate_record(json);
    try {
      if (!entry_fault_) read_entry(json);
    } catch (const Error& error) {
      entry_fault_ = fmt::format("entry {}: {}", entries_read_, error.what());
    }
    if (!spelled_) json.clear();
  }

  /// Nothing for a kind of device that this release does not know.
  std::optional<Hardware> read_section(const Json& json) {
    if (!is_known_kind(object_at(json, "hardware"))) return std::nullopt;
    Hardware hardware = hardware_from(json["hardware"]);
    require_objects(json, "entries");
    if (entry_fault_) reject("{}", *entry_fault_);
    return hardware;
  }

  void close_section(Json& json) {
    ++sections_read_;
    std::optional<Hardware> hardware;
    try {
      hardware = read_section(json);
    } catch (const Error& error) {
      if (!first_fault_) first_fault_ = fmt::format("device {}: {}", sections_read_, error.what());
    }
    if (!spelled_ || !spelled_(hardware ? &*hardware : nullptr)) json.clear();
    if (hardware && take_ && (!keep_ || keep_(*hardware))) take_({*hardware, std::move(entries_)});
    entries_.clear();
    entries_read_ = 0;
    entry_fault_.reset();
  }

  SectionVisitor take_;
  Spelled spelled_;
  SectionFilter keep_;
  size_t sections_read_ = 0;
  /// Reported only once the format number, which follows the sections, is known to be ours.
  std::optional<std::string> first_fault_;

  // Of the open section, whose hardware follows its entries.
  std::vector<Entry> entries_;
  size_t entries_read_ = 0;
  std::optional<std::string> entry_fault_;
};

Json read_with(const std::filesystem::path& file, ProfileReader reader) {
  Json document = read_json(file, max_profile_bytes, std::ref(reader));
  in_context(file.string(), [&] { reader.finish(document); });
  return document;
}

ProfileReader reader_into(Profile& profile, const SectionFilter& keep) {
  return ProfileReader([&](Section section) { profile.sections.push_back(std::move(section)); }, {}, keep);
}

}  // namespace

bool is_known_kind(const Json& hardware) {
  const std::string kind = lower_case(trim(text_at(hardware, "kind")));
  return kind == "cpu" || kind == "gpu";
}

Json hardware_json(const Hardware& hardware) {
  Json json{{"kind", hardware.kind}, {"name", hardware.name}};
  for (const auto& [key, field] : number_fields(hardware.kind)) json[key] = hardware.*field;
  if (hardware.kind == "cpu") {
    for (const auto& [key, field] : cpu_texts) json[key] = hardware.*field;
  }
  return json;
}

Hardware hardware_from(const Json& json) {
  Hardware hardware{.kind = lower_case(trim(text_at(json, "kind"))), .name = text_at(json, "name")};
  for (const auto& [key, field] : number_fields(hardware.kind)) hardware.*field = integer_at(json, key);
  if (hardware.kind == "cpu") {
    for (const auto& [key, field] : cpu_texts) hardware.*field = text_at(json, key);
  }
  return hardware;
}

Json conditions_json(const Conditions& conditions) {
  const auto share = [](double value) { return std::round(1000 * value) / 1000; };
  return {{"steal", share(conditions.steal)},
          {"waiting", share(conditions.waiting)},
          {"throttled", share(conditions.throttled)},
          {"disturbed", conditions.disturbed()}};
}

std::optional<Conditions> conditions_in(const Json& parent) {
  const auto json = parent.find("conditions");
  if (json == parent.end() || !json->is_object()) return std::nullopt;
  const auto share = [&](const char* key) {
    const auto member = json->find(key);
    return member != json->end() && member->is_number() ? member->get<double>() : 0;
  };
  return Conditions{share("steal"), share("waiting"), share("throttled")};
}

Json entry_json(const Entry& entry) {
  const Evidence& evidence = entry.evidence;
  Json json{{"problem", problem_json(entry.problem)},
            {"config", config_json(entry.config)},
            {"revision", entry.revision},
            {"evidence",
             {{"tuned_ns", rounded(evidence.tuned_ns)},
              {"default_ns", rounded(evidence.default_ns)},
              {"ratio", rounded(evidence.ratio.estimate)},
              {"ratio_low", rounded(evidence.ratio.low)},
              {"ratio_high", rounded(evidence.ratio.high)}}}};
  json["problem"].erase("device");
  if (!entry.driver.empty()) json["driver"] = entry.driver;
  if (!evidence.slice.empty()) json["evidence"]["slice"] = shape_json(evidence.slice);
  if (!evidence.kernels.empty()) json["evidence"]["kernels"] = evidence.kernels;
  if (!evidence.without.empty()) json["evidence"]["without"] = evidence.without;
  if (evidence.unchecked) json["evidence"]["unchecked"] = true;
  if (evidence.conditions) json["evidence"]["conditions"] = conditions_json(*evidence.conditions);
  if (!evidence.baseline.empty()) json["evidence"]["baseline"] = config_json(evidence.baseline);
  if (const auto& [least, most] = evidence.reach; least != most)
    json["evidence"]["reach"] = {{"least", shape_json(least)}, {"most", shape_json(most)}};
  for (const auto& [name, speed] : evidence.speeds) json["evidence"]["speeds"][name] = rounded(speed);
  return json;
}

Evidence evidence_from(const Json& json) {
  Evidence evidence{.tuned_ns = number_at(json, "tuned_ns"),
                    .default_ns = number_at(json, "default_ns"),
                    .ratio = {number_at(json, "ratio"), number_at(json, "ratio_low"), number_at(json, "ratio_high")},
                    .slice = json.contains("slice") ? shape_from(object_at(json, "slice")) : Shape{},
                    .kernels = json.contains("kernels") ? text_at(json, "kernels") : "",
                    .unchecked = json.contains("unchecked") && json["unchecked"] == true};
  evidence.conditions = conditions_in(json);
  if (json.contains("without")) evidence.without = text_at(json, "without");
  if (json.contains("baseline")) evidence.baseline = config_from(object_at(json, "baseline"));
  if (json.contains("reach")) {
    const Json& reach = object_at(json, "reach");
    evidence.reach = {shape_from(object_at(reach, "least")), shape_from(object_at(reach, "most"))};
  }
  if (!json.contains("speeds")) return evidence;
  const Json& speeds = object_at(json, "speeds");
  for (const auto& named : speeds.items()) evidence.speeds[named.key()] = number_at(speeds, named.key());
  return evidence;
}

Entry entry_from(const Json& json) {
  return {.problem = problem_from(object_at(json, "problem")),
          .config = config_from(object_at(json, "config")),
          .revision = static_cast<int>(integer_at(json, "revision", 0, INT32_MAX)),
          .driver = json.contains("driver") ? text_at(json, "driver") : "",
          .evidence = evidence_from(object_at(json, "evidence"))};
}

Profile parse_profile(std::string_view text, const SectionFilter& keep) {
  Profile profile;
  ProfileReader reader = reader_into(profile, keep);
  reader.finish(parse_json(text, std::ref(reader)));
  return profile;
}

Json parse_maybe_profile(std::string_view text, const SectionVisitor& take) {
  ProfileReader reader(take);
  Json document = parse_json(text, std::ref(reader));
  if (document.contains("devices")) reader.finish(document);
  return document;
}

Json parse_profile_json(std::string_view text) {
  ProfileReader reader({}, [](const Hardware* /*hardware*/) { return true; });
  Json document = parse_json(text, std::ref(reader));
  reader.finish(document);
  return document;
}

Profile read_profile(const std::filesystem::path& file, const SectionFilter& keep) {
  Profile profile;
  read_with(file, reader_into(profile, keep));
  return profile;
}

void read_sections(const std::filesystem::path& file, const SectionVisitor& take) {
  read_with(file, ProfileReader(take));
}

Json read_profile_json(const std::filesystem::path& file, const SectionFilter& keep, const SectionVisitor& take) {
  const auto spelled = [&](const Hardware* hardware) { return !keep || (hardware != nullptr && keep(*hardware)); };
  Json document = read_with(file, ProfileReader(take, spelled));
  std::erase_if(document["devices"].get_ref<Json::array_t&>(), [](const Json& section) { return section.empty(); });
  return document;
}

}  // namespace tftune
