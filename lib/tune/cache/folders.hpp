// The user's cache, in which builds and evaluations outlast a run. Each entry is a folder. A process locks the entries
// that it uses, so that several runs can share the cache while any of them trims it.
#pragma once

#include <functional>

#include "base/file.hpp"

namespace tftune {

/// FNV-1a, which is the same in every build. `hash` is that of the bytes before.
uint64_t stable_hash(std::string_view bytes, uint64_t hash = 0xCBF29CE484222325U);

/// That hash as a part of a file's name.
std::string hashed_name(std::string_view bytes);

/// $XDG_CACHE_HOME/tftune/KIND, which is made if need be. Empty if it cannot be written.
std::filesystem::path cache_folder(std::string_view kind);

/// What each kind may hold: TFTUNE_CACHE_MIB, or 2 GiB. Throws if that is no number.
int64_t cache_limit_bytes();

/// Makes the entry if it is missing, marks it as used, and waits for a shared lock. With `alone` the lock is
/// exclusive, and the result is invalid if another process has one.
Descriptor lock_entry(const std::filesystem::path& entry, bool alone = false);

/// Locks an entry that is complete. If it is not, or with `again`, it is emptied first and `fill` makes its content. A
/// `fill` that throws or is killed leaves it incomplete.
Descriptor complete_entry(const std::filesystem::path& entry, bool again, const std::function<void()>& fill);

/// Tells a changed file from its size and time, as make does. Empty for anything but a file.
std::string file_stamp(const std::filesystem::path& path);

/// The size with which an entry counts towards the limit.
int64_t entry_bytes(const std::filesystem::path& entry);

/// Of the entries whose names start with `prefix`, removes those that were used longest ago, until the rest are within
/// the limit. A locked entry stays.
void trim_cache(const std::filesystem::path& folder, int64_t limit_bytes, std::string_view prefix = "");

}  // namespace tftune
