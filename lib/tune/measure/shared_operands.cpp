#include "tune/measure/shared_operands.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/fail.hpp"
#include "tune/measure/trial.hpp"

namespace tftune {
namespace {

/// A multiple of every page size.
constexpr int64_t shared_array_alignment = 64 * kibi;

thread_local SharedOperands* operands_in_use = nullptr;

}  // namespace

SharedOperands::~SharedOperands() {
  for (const auto& array : mapped_) munmap(array.data(), array.size());
}

std::span<std::byte> SharedOperands::map(const std::string& name, int64_t bytes) {
  const auto refuse = [&] {
    fail(ErrorKind::out_of_memory, "cannot share {} for '{}': {}", format_bytes(bytes), name, std::strerror(errno));
  };
  if (!table_.contains(name) || table_[name]["bytes"] != bytes) {
    int64_t offset = 0;
    for (const Json& array : table_)
      offset = std::max(offset, integer_at(array, "offset") + integer_at(array, "bytes"));
    offset = round_up(offset, shared_array_alignment);
    // The file never shrinks: the next problem reuses its pages.
    if (lseek(descriptor_, 0, SEEK_END) < offset + bytes && ftruncate(descriptor_, offset + bytes) != 0) refuse();
    table_[name] = {{"offset", offset}, {"bytes", bytes}};
  }
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor_,
                            table_[name]["offset"].get<off_t>());
  if (memory == MAP_FAILED) refuse();
  return mapped_.emplace_back(static_cast<std::byte*>(memory), bytes);
}

SharedOperands::InUse::InUse(SharedOperands* operands) { operands_in_use = operands; }

SharedOperands::InUse::~InUse() { operands_in_use = nullptr; }

Buffer operand_buffer(const std::string& name, int64_t bytes) {
  return operands_in_use != nullptr && bytes > 0 ? Buffer(operands_in_use->map(name, bytes)) : Buffer(bytes);
}

}  // namespace tftune
