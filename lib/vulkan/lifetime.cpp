#include "vulkan/lifetime.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "base/fail.hpp"

namespace tftune::vulkan {
namespace {

struct Abandoned {
  const void* object;
  const Abandoned* next;
};

std::atomic<bool> process_exiting{false};
std::atomic<const Abandoned*> abandoned_objects{nullptr};
std::atomic<bool> driver_claimed{false};
std::atomic<bool> driver_inherited{false};

// Being a forked child is not enough: a child whose parent never used Vulkan may start a driver of its own.
[[maybe_unused]] const int driver_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { driver_inherited = driver_claimed.load(); });

}  // namespace

void claim_driver() {
  if (driver_inherited) {
    fail(ErrorKind::unavailable,
         "this process was forked from one that had used Vulkan, and a driver does not survive fork(); fork before the "
         "first use of a GPU, or start a new process (in Python, with multiprocessing's \"spawn\")");
  }
  if (!driver_claimed) driver_claimed = true;
}

void watch_for_exit() {
  std::atexit([] { process_exiting = true; });
}

bool abandoned(const void* object) {
  if (!process_exiting && !driver_inherited) return false;
  auto* const entry = new Abandoned{object, nullptr};
  entry->next = abandoned_objects.exchange(entry);
  return true;
}

}  // namespace tftune::vulkan
