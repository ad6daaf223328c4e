#include "machine/limits.hpp"
#include "tftune/memory.hpp"

namespace tftune {

int64_t spare_memory_bytes() { return available_memory_bytes(); }

}  // namespace tftune
