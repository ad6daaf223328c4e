#include "bindings/ggml/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <fstream>
#include <string>

namespace tftune::ggml {
namespace {

/// Whether the address lies in a read-only view of a file.
bool is_mapped_file(const std::byte* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0, end = 0;
    char access[5] = "";
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s", &begin, &end, access);
    if (end > wanted) return begin <= wanted && std::string_view(access) == "r--s";
  }
  return false;
}

}  // namespace

void release_mapped_file(std::span<const std::byte> bytes) {
  if (!is_mapped_file(bytes.data())) return;
  // The first and the last page may also hold a tensor that the host has kept, and so keep their locks.
  const auto page = static_cast<size_t>(getpagesize());
  const size_t head = -reinterpret_cast<uintptr_t>(bytes.data()) % page;
  if (bytes.size() < head + page) return;
  const size_t length = (bytes.size() - head) / page * page;
  munlock(&bytes[head], length);
  madvise(const_cast<std::byte*>(&bytes[head]), length, MADV_DONTNEED);
}

int64_t locked_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string line; std::getline(status, line);) std::sscanf(line.c_str(), "VmLck: %" SCNd64, &kibibytes);
  return kibibytes << 10;
}

}  // namespace tftune::ggml
