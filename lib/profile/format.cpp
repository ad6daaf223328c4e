#include "profile/format.hpp"

#include <array>
#include <charconv>

#include "core/fail.hpp"
#include "core/file.hpp"
#include "core/op.hpp"
#include "core/text.hpp"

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

/// Nothing for a kind of device that this release does not know.
std::optional<Section> section_from(const Json& json) {
  const Json& hardware = object_at(json, "hardware");
  if (text_at(hardware, "kind") != "cpu" && text_at(hardware, "kind") != "gpu") return std::nullopt;
  Section section{.hardware = hardware_from(hardware)};
  size_t index = 0;
  for (const Json& entry : array_at(json, "entries")) {
    in_context(fmt::format("entry {}", ++index), [&] {
      const bool known = find_op(lower_case(trim(text_at(object_at(entry, "problem"), "op")))) != nullptr;
      try {
        section.entries.push_back(entry_from(entry));
      } catch (const Error&) {
        if (known) throw;
      }
    });
  }
  return section;
}

}  // namespace

Json hardware_json(const Hardware& hardware) {
  Json json{{"kind", hardware.kind}, {"name", hardware.name}};
  for (const auto& [key, field] : number_fields(hardware.kind)) json[key] = hardware.*field;
  if (hardware.kind == "cpu") {
    for (const auto& [key, field] : cpu_texts) json[key] = hardware.*field;
  }
  return json;
}

Hardware hardware_from(const Json& json) {
  Hardware hardware{.kind = text_at(json, "kind"), .name = text_at(json, "name")};
  for (const auto& [key, field] : number_fields(hardware.kind)) hardware.*field = integer_at(json, key);
  if (hardware.kind == "cpu") {
    for (const auto& [key, field] : cpu_texts) hardware.*field = text_at(json, key);
  }
  return hardware;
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
  if (evidence.unchecked) json["evidence"]["unchecked"] = true;
  return json;
}

Entry entry_from(const Json& json) {
  const Json& evidence = object_at(json, "evidence");
  return {.problem = problem_from(object_at(json, "problem")),
          .config = config_from(object_at(json, "config")),
          .revision = static_cast<int>(integer_at(json, "revision", 0, INT32_MAX)),
          .driver = json.contains("driver") ? text_at(json, "driver") : "",
          .evidence = {.tuned_ns = number_at(evidence, "tuned_ns"),
                       .default_ns = number_at(evidence, "default_ns"),
                       .ratio = {number_at(evidence, "ratio"), number_at(evidence, "ratio_low"),
                                 number_at(evidence, "ratio_high")},
                       .slice = evidence.contains("slice") ? shape_from(object_at(evidence, "slice")) : Shape{},
                       .kernels = evidence.contains("kernels") ? text_at(evidence, "kernels") : "",
                       .unchecked = evidence.contains("unchecked") && evidence["unchecked"] == true}};
}

Profile parse_profile(std::string_view text, const SectionFilter& keep) {
  Profile profile;
  size_t sections_read = 0;
  // Reported only once the format number, which follows the sections, is known to be ours.
  std::optional<std::string> first_fault;
  const Json document = parse_json(text, [&](const std::vector<std::string>& keys, Json& object) {
    if (keys.size() != 1 || keys[0] != "devices") return;
    ++sections_read;
    try {
      auto section = section_from(object);
      if (section && (!keep || keep(section->hardware))) profile.sections.push_back(std::move(*section));
    } catch (const Error& error) {
      if (!first_fault) first_fault = fmt::format("device {}: {}", sections_read, error.what());
    }
    object.clear();
  });
  if (!document.is_object() || !document.contains("format")) reject("not a tftune profile: it has no 'format' number");
  if (const int64_t format = integer_at(document, "format", 1); format > profile_format) {
    reject("the profile has format {}, and this release reads up to {}: upgrade tftune", format, profile_format);
  }
  const Json& devices = array_at(document, "devices");
  if (!std::all_of(devices.begin(), devices.end(), [](const Json& device) { return device.is_object(); })) {
    reject("'devices' must be a list of objects");
  }
  if (first_fault) reject("{}", *first_fault);
  return profile;
}

Profile read_profile(const std::filesystem::path& file, const SectionFilter& keep) {
  const std::string text = read_file(file, max_profile_bytes);
  return in_context(file.string(), [&] { return parse_profile(text, keep); });
}

}  // namespace tftune
