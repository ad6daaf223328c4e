// Brings what any release stored up to the present format, as it is read: profiles, recordings and results files.
#pragma once

#include "base/json.hpp"

namespace tftune {

/// The member "format" of every file that is written, and of each line of a recording.
constexpr int stored_format = 2;

/// Throws, naming the object as `what`, if a later release wrote it. One without the member has format 1.
void require_known_format(const Json& object, std::string_view what = "the file");

/// A record is a profile's entry, a line of a recording, or a result. What is malformed is left for its reader to
/// refuse.
void migrate_record(Json& record);

/// For what `bench`, `tune`, `gate` and `detect` print with --json. Throws as require_known_format.
void migrate_results(Json& file);

}  // namespace tftune
