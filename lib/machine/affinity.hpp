// The CPUs that threads may run on, by Linux's numbers, however many there are.
#pragma once

#include <functional>
#include <set>

namespace tftune {

/// The CPUs that this process may run on.
std::set<int> allowed_cpus();

/// While it exists, this thread and the programs that it starts run only on those of its CPUs that are `wanted`, if any
/// is. The thread moves there at once, and does not move back at the end.
class BoundThread {
 public:
  explicit BoundThread(const std::function<bool(int cpu)>& wanted);
  ~BoundThread();
  BoundThread(const BoundThread&) = delete;
  BoundThread& operator=(const BoundThread&) = delete;

 private:
  std::set<int> before_;
};

}  // namespace tftune
