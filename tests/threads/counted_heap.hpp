// This executable replaces operator new, so that a test can see what a call takes from the heap.
#pragma once

#include <cstdint>

namespace tftune::test {

struct HeapUse {
  int64_t allocations = 0;
  int64_t live_bytes = 0;  ///< Taken less given back.
};

/// Of the calling thread, since it began.
HeapUse heap_use();

}  // namespace tftune::test
