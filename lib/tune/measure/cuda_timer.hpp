// Times a user's CUDA kernel by events on its stream.
//
// A launch takes the host longer than many kernels take the GPU, so events alone would time the launches. A small
// kernel therefore holds the stream until all that is to be timed has been queued behind it.
#pragma once

#include <memory>

#include "tune/measure/trial.hpp"

namespace tftune {

/// While it lives, the device's primary context, which CUDA's runtime uses too, is current on the thread that made it.
class CudaTimer {
 public:
  /// `stream` is a CUstream, or null for the default stream. With `cold`, L2 is overwritten before each timing.
  CudaTimer(int device_index, void* stream, bool cold);

  /// Nanoseconds on the GPU for that many calls in a row. `prepare`, if set, runs untimed before them. The calls may be
  /// made more than once.
  double time(int64_t calls, const std::function<void()>& launch, const std::function<void()>& prepare);

  /// Waits for the GPU. Throws ErrorKind::device_lost if it has faulted, which no later call in this process survives.
  static void synchronise();

  /// True once `launch` has been found to wait for the GPU itself. The stream cannot be held then, so times include
  /// the launch.
  bool launch_waits() const { return launch_waits_; }

 private:
  std::optional<double> time_once(int64_t calls, const std::function<void()>& launch);

  /// Gives a resource back with a function of the driver.
  struct Release {
    const char* function;
    void operator()(void* resource) const;
  };
  using Resource = std::unique_ptr<void, Release>;

  template <class... Arguments>
  static Resource acquire(const char* function, const char* release, Arguments... arguments);

  class CurrentContext {
   public:
    explicit CurrentContext(int device);
    ~CurrentContext();
    CurrentContext(const CurrentContext&) = delete;
    CurrentContext& operator=(const CurrentContext&) = delete;
  };

  int device_;
  void* stream_;
  size_t flush_bytes_;
  CurrentContext context_{device_};
  Resource start_, end_, module_, flag_, flush_;
  void* hold_ = nullptr;
  void* flag_on_device_ = nullptr;
  bool launch_waits_ = false;
};

}  // namespace tftune
