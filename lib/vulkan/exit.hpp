// A driver is loaded late, so at exit it shuts down before older statics, such as the default context, are destroyed.
// Calling the driver then crashes, so Vulkan objects that are released during exit are leaked on purpose.
#pragma once

#include <memory>

namespace tftune::vulkan {

/// To be called after a device was opened, so that the exit is noticed before its driver shuts down.
void watch_for_exit();

/// If the process is exiting, keeps `object` reachable, so that leak checkers ignore it, and returns true.
bool abandoned_at_exit(const void* object);

template <class Object>
void destroy_unless_exiting(Object* object) {
  if (!abandoned_at_exit(object)) delete object;
}

/// As std::make_shared, for an object whose destructor calls the driver.
template <class Object, class... Args>
std::shared_ptr<Object> make_driver_object(Args&&... args) {
  return {new Object(std::forward<Args>(args)...), destroy_unless_exiting<Object>};
}

}  // namespace tftune::vulkan
