// At two times a driver must not be called, and Vulkan objects that are released then are leaked on purpose.
//
// A driver is loaded late, so at exit it shuts down before older statics, such as the default context, are destroyed.
// And the child of a fork() inherits a driver without its threads, and shares its device with the parent.
#pragma once

#include <memory>

namespace tftune::vulkan {

/// To be called before the driver is, and before any lock that is held around the driver. Throws
/// ErrorKind::unavailable if this process was forked from one that had called it.
void claim_driver();

/// To be called after a device was opened, so that the exit is noticed before its driver shuts down.
void watch_for_exit();

/// If the driver must not be called, keeps `object` reachable, so that leak checkers ignore it, and returns true.
bool abandoned(const void* object);

template <class Object>
void destroy_or_abandon(Object* object) {
  if (!abandoned(object)) delete object;
}

/// As std::make_shared, for an object whose destructor calls the driver.
template <class Object, class... Args>
std::shared_ptr<Object> make_driver_object(Args&&... args) {
  return {new Object(std::forward<Args>(args)...), destroy_or_abandon<Object>};
}

}  // namespace tftune::vulkan
