#include "tune/cache/folders.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <map>
#include <thread>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "profile/profile.hpp"

namespace tftune {
namespace {

/// Every entry counts as at least this much, which also bounds their number.
constexpr int64_t least_entry_bytes = 64 * kibi;

}  // namespace

uint64_t stable_hash(std::string_view bytes, uint64_t hash) {
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3U;
  return hash;
}

std::string hashed_name(std::string_view bytes) { return fmt::format("{:016x}", stable_hash(bytes)); }

std::filesystem::path cache_folder(std::string_view kind) {
  const std::filesystem::path root = user_folder("XDG_CACHE_HOME", ".cache");
  if (root.empty()) return {};
  std::error_code refused;
  std::filesystem::create_directories(root / kind, refused);
  chmod(root.c_str(), S_IRWXU);  // It holds copies of the user's code.
  return !refused && access((root / kind).c_str(), W_OK) == 0 ? root / kind : "";
}

int64_t cache_limit_bytes() {
  const char* const variable = std::getenv("TFTUNE_CACHE_MIB");
  const std::string_view text = trim(variable != nullptr ? variable : "");
  if (text.empty()) return 2 * gibi;
  uint32_t mebibytes = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), mebibytes);
  if (status != std::errc() || end != text.end())
    reject("TFTUNE_CACHE_MIB must be a whole number of mebibytes, such as 4096; got '{}'", text);
  return mebibytes * mebi;
}

Descriptor lock_entry(const std::filesystem::path& entry, bool alone) {
  // Another process may remove the entry before this one has locked it.
  for (;;) {
    if (mkdir(entry.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_on_file("make", entry);
    Descriptor lock = open_folder(entry);
    if (!lock.valid() && errno != ENOENT) fail_on_file("read", entry);
    if (alone && flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return Descriptor();
    while (!alone && flock(lock.get(), LOCK_SH) != 0 && errno == EINTR) {
    }
    struct stat held {};
    struct stat named {};
    if (fstat(lock.get(), &held) != 0 || stat(entry.c_str(), &named) != 0 || held.st_ino != named.st_ino) continue;
    futimens(lock.get(), nullptr);
    return lock;
  }
}

Descriptor complete_entry(const std::filesystem::path& entry, bool again, const std::function<void()>& fill) {
  const std::filesystem::path mark = entry / "complete";
  for (;; again = false) {
    if (Descriptor shared = lock_entry(entry); !again && std::filesystem::exists(mark)) return shared;
    // Another process may be filling it, and keep its shared lock for long afterwards, so look again now and then.
    Descriptor lock = open_folder(entry);
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    } else if (std::filesystem::exists(entry) && (again || !std::filesystem::exists(mark))) {
      std::filesystem::remove(mark);
      for (const auto& left : std::filesystem::directory_iterator(entry)) std::filesystem::remove_all(left);
      fill();
      if (!std::ofstream(mark)) fail_on_file("write", mark);
      flock(lock.get(), LOCK_SH);
      return lock;
    }
  }
}

std::string file_stamp(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  return fmt::format("{} {}.{};", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

int64_t entry_bytes(const std::filesystem::path& entry) {
  int64_t bytes = 0;
  std::error_code gone;
  for (std::filesystem::recursive_directory_iterator file(entry, gone), end; file != end; file.increment(gone)) {
    if (struct stat status{}; lstat(file->path().c_str(), &status) == 0) bytes += status.st_size;
  }
  return std::max(bytes, least_entry_bytes);
}

void trim_cache(const std::filesystem::path& folder, int64_t limit_bytes, std::string_view prefix) {
  std::error_code gone;
  std::multimap<std::filesystem::file_time_type, std::filesystem::path, std::greater<>> by_use;
  for (const auto& entry : std::filesystem::directory_iterator(folder, gone)) {
    if (entry.path().filename().native().starts_with(prefix)) by_use.emplace(entry.last_write_time(gone), entry.path());
  }
  for (const auto& [used, entry] : by_use) {
    if (limit_bytes >= 0) limit_bytes -= entry_bytes(entry);
    if (limit_bytes >= 0) continue;
    if (const Descriptor lock = open_folder(entry); flock(lock.get(), LOCK_EX | LOCK_NB) == 0)
      std::filesystem::remove_all(entry, gone);
  }
}

}  // namespace tftune
