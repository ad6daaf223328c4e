// Adds entries to a profile file without losing what it holds, whatever other writers and crashes do.
#pragma once

#include "base/json.hpp"
#include "profile/profile.hpp"

namespace tftune {

/// What the file holds now; nothing if it is new. Throws if store() would be refused: the place is not writable, or
/// holds a file that is not a profile.
Profile read_to_update(const std::filesystem::path& file, const SectionFilter& keep = {});

/// Under a lock: reads the file again, replaces or adds the entries, writes aside, syncs and renames. Fields, ops and
/// devices that this release does not know are kept. A file that is not a profile is left as it is; an empty one counts
/// as new.
void store(const std::filesystem::path& file, const Profile& additions);

/// As store, but the file becomes what `make` returns. That runs under the lock, and gets the file's present content,
/// or null.
void replace_profile(const std::filesystem::path& file, const std::function<std::string(Json present)>& make);

}  // namespace tftune
