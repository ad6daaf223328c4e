// Counts the calls of a trial that rotates through copies of its data.
#pragma once

#include "tune/tunable.hpp"

namespace tftune {

/// The two builds of a gate count together: a copy that the other has just used would still be cached.
class Rotation {
 public:
  Rotation() { *turns_.as<int64_t>() = 0; }

  /// The copy for the next call.
  int64_t next(int64_t copies) { return (*turns_.as<int64_t>())++ % copies; }

 private:
  Buffer turns_ = operand_buffer("turns", sizeof(int64_t));
};

}  // namespace tftune
