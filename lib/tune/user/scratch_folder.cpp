#include "tune/user/scratch_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

namespace tftune {
namespace {

constexpr std::string_view scratch_pattern = "tftune-spec-builds-XXXXXX";

void remove_abandoned_folders(const std::filesystem::path& parent) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(parent, ignored)) {
    const std::string name = entry.path().filename();
    if (name.size() != scratch_pattern.size() ||
        !name.starts_with(scratch_pattern.substr(0, scratch_pattern.find('X'))))
      continue;
    const Descriptor folder = open_folder(entry.path());
    struct stat status {};
    if (fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() && flock(folder.get(), LOCK_EX | LOCK_NB) == 0)
      std::filesystem::remove_all(entry.path(), ignored);
  }
}

}  // namespace

ScratchFolder::ScratchFolder() {
  const std::filesystem::path parent = std::filesystem::absolute(std::filesystem::temp_directory_path());
  remove_abandoned_folders(parent);
  // Another process may take the new folder for abandoned before it is locked.
  do {
    std::string name = parent / scratch_pattern;
    if (mkdtemp(name.data()) == nullptr) fail_on_file("make", name);
    path_ = name;
    lock_ = open_folder(path_);
    flock(lock_.get(), LOCK_SH);
  } while (!std::filesystem::exists(path_));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace tftune
