// The JSON form of a profile's parts; profiles/profile.schema.json describes it.
#pragma once

#include "base/json.hpp"
#include "profile/profile.hpp"

namespace tftune {

Json hardware_json(const Hardware& hardware);
Json entry_json(const Entry& entry);
Hardware hardware_from(const Json& json);
Evidence evidence_from(const Json& json);
Entry entry_from(const Json& json);

Json conditions_json(const Conditions& conditions);

/// The member "conditions" of evidence or of a result, if it has one.
std::optional<Conditions> conditions_in(const Json& parent);

/// Whether hardware_from can read it; a later release may add kinds of device.
bool is_known_kind(const Json& hardware);

/// As read_profile, but holds one section at a time. It may still throw after it has handed over some.
using SectionVisitor = std::function<void(Section)>;
void read_sections(const std::filesystem::path& file, const SectionVisitor& take);

/// Parses JSON of any kind. If it has "devices" it is a profile, which is checked, and whose sections go to `take` in
/// place of staying in the result.
Json parse_maybe_profile(std::string_view text, const SectionVisitor& take);

/// Text that parse_profile accepts, as it is spelled, but with its entries migrated. Its "format" is the text's.
Json parse_profile_json(std::string_view text);

/// As parse_profile_json, for a file. With `keep`, only the sections of known kinds that it accepts.
/// `take` gets the sections as read_sections gives them, from the same pass.
Json read_profile_json(const std::filesystem::path& file, const SectionFilter& keep = {},
                       const SectionVisitor& take = {});

}  // namespace tftune
