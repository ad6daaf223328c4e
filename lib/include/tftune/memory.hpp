// The memory that is free now, as opposed to the machine's, which machine.hpp describes.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace tftune {

/// What this process could allocate without swapping or meeting its cgroup's limit. The page cache counts as free.
int64_t spare_memory_bytes();

}  // namespace tftune
#pragma GCC visibility pop
