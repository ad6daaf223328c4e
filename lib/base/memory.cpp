#include "base/memory.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/threads.hpp"

namespace tftune {

Buffer::Buffer(int64_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  constexpr int64_t huge_page_bytes = 2 * mebi;
  const bool huge = bytes >= huge_page_bytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page_bytes : cache_line_bytes, bytes) != 0) {
    fail(ErrorKind::out_of_memory, "cannot allocate {}", format_bytes(bytes));
  }
  owned_.reset(data_ = memory);
  // The part past the last whole huge page keeps small pages, so that the block takes no more than its size.
  if (huge) madvise(memory, round_down(bytes, huge_page_bytes), MADV_HUGEPAGE);
}

void zero(const Buffer& buffer, int threads) {
  parallel_parts(threads, buffer.bytes(),
                 [&](Range range) { std::fill_n(buffer.as<std::byte>() + range.begin, range.size(), std::byte{}); });
}

std::byte* thread_scratch(int64_t bytes) {
  thread_local Buffer scratch;
  if (scratch.bytes() < bytes) {
    scratch = Buffer();
    scratch = Buffer(bytes > 256 * kibi ? round_up(bytes, 2 * mebi) : bytes);
  }
  return scratch.as<std::byte>();
}

}  // namespace tftune
