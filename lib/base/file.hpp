// Reading whole files within a limit, and helpers for writing through POSIX file descriptors.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace tftune {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor();

  int get() const { return descriptor_; }
  bool valid() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

/// Throws for the current errno. A wrong path is the caller's fault; a full or broken disk is the machine's.
[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& file);

/// For locking. It is invalid, with errno set, if the path is missing or a symbolic link.
Descriptor open_folder(const std::filesystem::path& folder);

/// Refuses a file of more than `limit_bytes`.
std::string read_file(const std::filesystem::path& file, int64_t limit_bytes);

/// False, with errno set, unless every byte was written.
bool write_all(const Descriptor& descriptor, std::string_view bytes);

/// The file behind any symbolic links, whether or not it exists.
std::filesystem::path real_target(const std::filesystem::path& file);

/// Writes aside, syncs and renames, so that a crash or a full disk leaves the old file whole. Links, the mode and the
/// owner stay.
void replace_file(const std::filesystem::path& file, std::string_view bytes);

/// "dir/.name.suffix" for "dir/name".
std::filesystem::path hidden_beside(const std::filesystem::path& file, std::string_view suffix);

}  // namespace tftune
