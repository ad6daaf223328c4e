// Reads little-endian fields from the start of a file, and refuses any length that the file or the limit cannot hold.
#pragma once

#include <fstream>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "tune/workload/checkpoint.hpp"

namespace tftune {

class HeaderReader {
 public:
  explicit HeaderReader(const std::filesystem::path& file) : stream_(file, std::ios::binary) {
    std::error_code not_a_file;
    file_bytes_ = std::filesystem::file_size(file, not_a_file);
    if (not_a_file) errno = not_a_file.value();
    if (!stream_ || not_a_file) fail_on_file("read", file);
    if (file_bytes_ >= 12 && bytes(12) == "version http") {
      reject("{}: this is a Git LFS pointer, not the model; run `git lfs pull`", file.string());
    }
    stream_.seekg(0);
    position_ = 0;
  }

  template <class Number>
  Number number() {
    Number value = 0;
    claim(sizeof value);
    stream_.read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string bytes(uint64_t count) {
    claim(count);
    std::string text(count, '\0');
    stream_.read(text.data(), static_cast<std::streamsize>(count));
    return text;
  }

  void skip(uint64_t count) {
    claim(count);
    stream_.ignore(static_cast<std::streamsize>(count));
  }

  /// Throws unless `count` more items of this size can follow.
  void expect(uint64_t count, uint64_t item_bytes) const {
    if (count > (max_header_bytes - position_) / item_bytes) {
      reject("the header is larger than the limit of 100 MB: the file is damaged, or of another format");
    }
    if (count > (file_bytes_ - position_) / item_bytes)
      reject("the header is truncated: the file ends at byte {}", file_bytes_);
  }

 private:
  void claim(uint64_t count) {
    expect(count, 1);
    position_ += count;
  }

  std::ifstream stream_;
  uint64_t file_bytes_ = 0;
  uint64_t position_ = 0;
};

}  // namespace tftune
