#include "threads/counted_heap.hpp"

#include <malloc.h>

#include <cstdlib>
#include <new>

namespace {

thread_local tftune::test::HeapUse use;

}  // namespace

tftune::test::HeapUse tftune::test::heap_use() { return use; }

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  void* memory = std::malloc(bytes == 0 ? 1 : bytes);
  ++use.allocations;
  use.live_bytes += malloc_usable_size(memory);
  return memory;
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  use.live_bytes -= malloc_usable_size(memory);
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
