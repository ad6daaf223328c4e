// Keeps the host's memory as it would be without the plug-in: each weight is resident once, and locked if the host
// locks its weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tftune::ggml {

/// llama.cpp maps a model's whole file, and would keep it in the process beside the packed copy. If `bytes` lie in such
/// a read-only view of a file, this unlocks them, and takes them out of the process.
/// They stay in the page cache, and come back when they are read.
void release_mapped_file(std::span<const std::byte> bytes);

/// All that the process has locked in memory.
int64_t locked_bytes();

}  // namespace tftune::ggml
