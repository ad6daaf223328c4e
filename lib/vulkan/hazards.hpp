// Decides where barriers go, from the device addresses that each command reads and writes.
#pragma once

#include <cstdint>
#include <map>
#include <span>

namespace tftune::vulkan {

/// The addresses [begin, end).
struct Touch {
  uint64_t begin = 0;
  uint64_t end = 0;
  bool writes = false;
};

class HazardTracker {
 public:
  /// Notes a command, and says whether a barrier must go before it: whether it touches what was written, or writes
  /// what was read, since the last one.
  bool needs_barrier(std::span<const Touch> command);

  /// To be called after a barrier that needs_barrier did not ask for.
  void clear();

 private:
  /// Begin to end, with no two overlapping.
  using Ranges = std::map<uint64_t, uint64_t>;

  static bool meets(const Ranges& ranges, const Touch& touch);
  static void add(Ranges& ranges, Touch touch);

  Ranges read_;
  Ranges written_;
};

}  // namespace tftune::vulkan
