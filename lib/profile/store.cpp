#include "profile/store.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "profile/document.hpp"
#include "profile/format.hpp"

namespace tftune {
namespace {

namespace fs = std::filesystem;

/// An exclusive lock on a file beside the profile, which is deleted when the lock is released.
class WriteLock {
 public:
  explicit WriteLock(const fs::path& profile) : file_(hidden_beside(profile, "lock")) {
    // The holder removes the file before it lets go, so whoever waited on that file must start again.
    for (struct stat locked{}, named{};;) {
      descriptor_ = Descriptor(open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
      if (!descriptor_.valid()) fail_on_file("write", profile);
      if (flock(descriptor_.get(), LOCK_EX) != 0) {
        if (errno == EINTR) continue;
        fail_on_file("lock", profile);
      }
      fstat(descriptor_.get(), &locked);
      if (stat(file_.c_str(), &named) == 0 && named.st_ino == locked.st_ino) return;
    }
  }
  ~WriteLock() { unlink(file_.c_str()); }

 private:
  fs::path file_;
  Descriptor descriptor_;
};

/// What `parse` makes of the file's text; an empty result if there is no profile yet.
template <class Parse>
auto parse_present(const fs::path& file, const Parse& parse) -> decltype(parse("")) {
  if (std::error_code missing; !fs::exists(file, missing)) return {};
  if (!fs::is_regular_file(file)) reject("cannot write {}: it is not a regular file", file.string());
  if (access(file.c_str(), W_OK) != 0) fail_on_file("write", file);
  const std::string text = read_file(file, max_profile_bytes);
  if (text.empty()) return {};
  return in_context(file.string() + " is left as it is", [&] { return parse(text); });
}

Json& section_for(Json& devices, const Hardware& hardware) {
  for (Json& section : devices) {
    const Json& stored = section["hardware"];
    if (is_known_kind(stored) && match(hardware_from(stored), hardware) == Match::exact) return section;
  }
  return devices.emplace_back(Json{{"hardware", hardware_json(hardware)}, {"entries", Json::array()}});
}

/// Also sorts the entries. `kind` is that of their device.
void merge_entries(Json& entries, const std::string& kind, const std::vector<Entry>& additions) {
  std::multimap<Json, Json> sorted;
  for (Json& entry : entries) {
    Json key = entry_key(entry, kind);
    sorted.emplace(std::move(key), std::move(entry));
  }
  for (const Entry& addition : additions) {
    Json entry = entry_json(addition);
    if (has_hashed_revision(entry)) {
      const auto now = std::chrono::system_clock::now().time_since_epoch();
      entry[stored_at_key] = std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
    }
    const Json key = entry_key(entry, kind);
    const auto same = sorted.lower_bound(key);
    if (same != sorted.end() && std::equal(key.begin(), key.end() - 1, same->first.begin())) {
      same->second.update(entry);
      // A migration can leave several entries for one problem.
      sorted.erase(std::next(same), sorted.upper_bound(same->first));
    } else {
      sorted.emplace(key, entry);
    }
  }
  entries.clear();
  for (auto& [key, entry] : sorted) entries.push_back(std::move(entry));
}

}  // namespace

Profile read_to_update(const fs::path& file, const SectionFilter& keep) {
  const fs::path target = real_target(file);
  Profile present = parse_present(target, [&](std::string_view text) { return parse_profile(text, keep); });
  const WriteLock proves_the_folder_writable(target);
  return present;
}

void replace_profile(const fs::path& file, const std::function<std::string(Json present)>& make) {
  const fs::path target = real_target(file);
  const WriteLock lock(target);
  const std::string text = make(parse_present(target, parse_profile_json));
  if (std::ssize(text) > max_profile_bytes) {
    reject("{} is left as it is: it would grow past the limit of {}", file.string(), format_bytes(max_profile_bytes));
  }
  replace_file(target, text);
}

void store(const fs::path& file, const Profile& additions) {
  replace_profile(file, [&](Json document) {
    if (document.is_null()) document = {{"format", stored_format}, {"devices", Json::array()}};
    // A migrated entry may belong in another place.
    if (std::exchange(document["format"], stored_format) != stored_format) {
      for (Json& section : document["devices"]) {
        const Json& hardware = section["hardware"];
        if (is_known_kind(hardware)) merge_entries(section["entries"], hardware_from(hardware).kind, {});
      }
    }
    for (const Section& section : additions.sections) {
      merge_entries(section_for(document["devices"], section.hardware)["entries"], section.hardware.kind,
                    section.entries);
    }
    return profile_text(std::move(document));
  });
}

}  // namespace tftune
