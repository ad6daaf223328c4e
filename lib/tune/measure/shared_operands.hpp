// The inputs and outputs that two workers of a gate have in common, so that page placement favours neither.
#pragma once

#include <span>
#include <vector>

#include "base/json.hpp"

namespace tftune {

/// A worker of a gate inherits the shared memory as this file descriptor.
constexpr int shared_memory_descriptor = 3;

/// Arrays by name within one file. A table {NAME: {"offset", "bytes"}} says where they lie; a worker appends those that
/// the table lacks and hands it on. The mappings last as long as this object.
class SharedOperands {
 public:
  SharedOperands(int descriptor, Json table) : descriptor_(descriptor), table_(std::move(table)) {}
  ~SharedOperands();
  SharedOperands(const SharedOperands&) = delete;
  SharedOperands& operator=(const SharedOperands&) = delete;

  /// An array whose size differs from the table's is another array, and gets pages of its own.
  std::span<std::byte> map(const std::string& name, int64_t bytes);

  const Json& table() const { return table_; }

  /// While an InUse exists, operand_buffer() allocates from the shared operands.
  struct InUse {
    explicit InUse(SharedOperands* operands);
    ~InUse();
    InUse(const InUse&) = delete;
    InUse& operator=(const InUse&) = delete;
  };

 private:
  int descriptor_;
  Json table_;
  std::vector<std::span<std::byte>> mapped_;
};

}  // namespace tftune
