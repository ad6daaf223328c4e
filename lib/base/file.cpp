#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tftune {

Descriptor::~Descriptor() {
  if (valid()) close(descriptor_);
}

void fail_on_file(std::string_view action, const std::filesystem::path& file) {
  const int cause = errno;
  const bool machine = cause == ENOSPC || cause == EDQUOT || cause == EFBIG || cause == EIO || cause == EMFILE;
  fail(machine ? ErrorKind::system : ErrorKind::invalid_input, "cannot {} {}: {}", action, file.string(),
       std::generic_category().message(cause));
}

Descriptor open_folder(const std::filesystem::path& folder) {
  return Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

std::string read_file(const std::filesystem::path& file, int64_t limit_bytes) {
  const Descriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!input.valid() || fstat(input.get(), &status) != 0) fail_on_file("read", file);
  std::string text;
  char block[16384];
  // A pipe has no size to check beforehand.
  while (std::max<int64_t>(status.st_size, std::ssize(text)) <= limit_bytes) {
    text.reserve(status.st_size);
    const ssize_t count = read(input.get(), block, sizeof block);
    if (count == 0) return text;
    if (count < 0 && errno != EINTR) fail_on_file("read", file);
    if (count > 0) text.append(block, count);
  }
  reject("{}: the file is larger than the limit of {}", file.string(), format_bytes(limit_bytes));
}

bool write_all(const Descriptor& descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

std::filesystem::path real_target(const std::filesystem::path& file) {
  std::error_code no_link;
  std::filesystem::path target = file;
  for (int hops = 0; hops < 40 && std::filesystem::is_symlink(target, no_link); ++hops) {
    target = target.parent_path() / std::filesystem::read_symlink(target, no_link);
  }
  return std::filesystem::absolute(target);
}

void replace_file(const std::filesystem::path& file, std::string_view bytes) {
  const std::filesystem::path target = real_target(file);
  const std::filesystem::path aside = hidden_beside(target, "new");
  unlink(aside.c_str());
  const Descriptor output(open(aside.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (struct stat old{}; output.valid() && stat(target.c_str(), &old) == 0) {
    fchmod(output.get(), old.st_mode & 0777);
    // Only root can change a file's owner, so a failure here is expected and ignored.
    [[maybe_unused]] const int refused = fchown(output.get(), old.st_uid, old.st_gid);
  }
  if (!output.valid() || !write_all(output, bytes) || fsync(output.get()) != 0 ||
      rename(aside.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    unlink(aside.c_str());
    errno = cause;
    fail_on_file("write", file);
  }
  const Descriptor folder(open(target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.valid()) fsync(folder.get());
}

std::filesystem::path hidden_beside(const std::filesystem::path& file, std::string_view suffix) {
  return file.parent_path() / fmt::format(".{}.{}", file.filename().string(), suffix);
}

}  // namespace tftune
