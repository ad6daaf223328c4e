#include "tune/cache/kept_builds.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <fstream>
#include <random>
#include <set>

#include "base/fail.hpp"
#include "tune/cache/folders.hpp"

namespace tftune {
namespace {

/// Trimming looks at every entry, so a worker does it after its first build, and then whenever it has added this
/// fraction of the limit.
constexpr int64_t trims_for_each_limit = 64;

std::string random_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

/// Empty if the file is missing.
std::string read_note(const std::filesystem::path& file) {
  std::string note;
  std::getline(std::ifstream(file), note);
  return note;
}

void write_note(const std::filesystem::path& file, const std::string& note) {
  if (!(std::ofstream(file) << note << std::flush)) fail_on_file("write", file);
}

/// Of the names and contents of its files.
std::string folder_digest(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  std::error_code unreadable;
  for (std::filesystem::recursive_directory_iterator file(folder, unreadable), end; file != end;
       file.increment(unreadable)) {
    if (file->is_regular_file(unreadable)) files.insert(file->path());
  }
  uint64_t hash = 0;
  std::array<char, 1 << 14> block{};
  for (const std::filesystem::path& file : files) {
    hash = stable_hash(file.native(), hash);
    for (std::ifstream input(file, std::ios::binary); input.read(block.data(), block.size()).gcount() > 0;)
      hash = stable_hash({block.data(), static_cast<size_t>(input.gcount())}, hash);
  }
  return std::to_string(hash);
}

}  // namespace

BuildPlace BuildPlace::scratch(const std::filesystem::path& folder) {
  BuildPlace place;
  place.builds_ = folder;
  place.run_ = random_token();
  return place;
}

std::optional<BuildPlace> BuildPlace::claim(const std::string& owner, bool discard) {
  const std::filesystem::path owners = cache_folder("specs");
  BuildPlace place = scratch(cache_folder("builds"));
  if (owners.empty() || place.builds_.empty()) return std::nullopt;
  const std::string name = hashed_name(owner);
  place.owner_lock_ = lock_entry(owners / name);
  for (int slot = 0; place.prefix_.empty(); ++slot) {
    const std::filesystem::path file = owners / name / std::to_string(slot);
    place.slot_lock_ = Descriptor(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (flock(place.slot_lock_.get(), LOCK_EX | LOCK_NB) == 0) {
      place.prefix_ = fmt::format("{}-{}-", name, slot);
    } else if (errno != EWOULDBLOCK) {
      return std::nullopt;
    }
  }
  place.generation_file_ = owners / name / "generation";
  if (discard || place.generation().empty()) {
    write_note(place.generation_file_, random_token());
    trim_cache(place.builds_, 0, place.prefix_);
    trim_cache(owners, cache_limit_bytes());
  }
  return place;
}

Json BuildPlace::json() const {
  return {{"builds", bytes_json(builds_.native())},
          {"generation", bytes_json(generation_file_.native())},
          {"prefix", prefix_},
          {"run", run_}};
}

std::string BuildPlace::generation() const { return read_note(generation_file_); }

void BuildShelf::Build::expire() const { write_note(folder.parent_path() / "expired", ""); }

BuildShelf::BuildShelf(const Json& place)
    : builds_(text_from_bytes(place.at("builds"))),
      generation_file_(text_from_bytes(place.at("generation"))),
      prefix_(text_at(place, "prefix")),
      run_(text_at(place, "run")),
      limit_bytes_(cache_limit_bytes()),
      untrimmed_bytes_(limit_bytes_) {}

BuildShelf::Build BuildShelf::get(const std::string& key, bool of_this_run, const Maker& make) {
  const std::filesystem::path entry = builds_ / (prefix_ + hashed_name(key));
  std::string earlier_digest;
  for (bool again = false;; again = true) {
    Build build{entry / "dir", complete_entry(entry, again, [&] { fill(entry, earlier_digest, make); })};
    const std::string generation = read_note(generation_file_);
    const bool current = read_note(entry / "generation") == generation;
    if (read_note(entry / "run") == run_) {
      if (!current) write_note(entry / "generation", generation);
      return build;
    }
    if (current && !of_this_run && !std::filesystem::exists(entry / "expired")) return build;
    earlier_digest = current ? read_note(entry / "digest") : "";
  }
}

void BuildShelf::fill(const std::filesystem::path& entry, const std::string& earlier_digest, const Maker& make) {
  std::filesystem::create_directory(entry / "dir");
  try {
    make(entry / "dir");
  } catch (const std::exception&) {
    if (!earlier_digest.empty()) write_note(generation_file_, random_token());
    throw;
  }
  write_note(entry / "run", run_);
  if (!generation_file_.empty()) {
    const std::string digest = folder_digest(entry / "dir");
    write_note(entry / "digest", digest);
    if (!earlier_digest.empty() && digest != earlier_digest) write_note(generation_file_, random_token());
  }
  untrimmed_bytes_ += entry_bytes(entry);
  if (untrimmed_bytes_ < limit_bytes_ / trims_for_each_limit) return;
  trim_cache(builds_, limit_bytes_);
  untrimmed_bytes_ = 0;
}

void BuildShelf::clear() const { trim_cache(builds_, 0); }

}  // namespace tftune
