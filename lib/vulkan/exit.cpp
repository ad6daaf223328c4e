#include "vulkan/exit.hpp"

#include <atomic>
#include <cstdlib>

namespace tftune::vulkan {
namespace {

struct Abandoned {
  const void* object;
  const Abandoned* next;
};

std::atomic<bool> process_exiting{false};
std::atomic<const Abandoned*> abandoned_objects{nullptr};

}  // namespace

void watch_for_exit() {
  std::atexit([] { process_exiting = true; });
}

bool abandoned_at_exit(const void* object) {
  if (!process_exiting) return false;
  auto* const entry = new Abandoned{object, nullptr};
  entry->next = abandoned_objects.exchange(entry);
  return true;
}

}  // namespace tftune::vulkan
