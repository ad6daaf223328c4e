// A timer that learns how many calls fill a sample.
#pragma once

#include "tune/tunable.hpp"

namespace tftune {

class Stopwatch {
 public:
  explicit Stopwatch(Timer timer) : timer_(std::move(timer)) {}

  /// Nanoseconds a call.
  double sample(double seconds) {
    // The untimed call wakes the threads and leaves the caches as this config leaves them, not as the last one did.
    const double first_ns = timer_(1);
    if (call_ns_ == 0) {
      call_ns_ = first_ns;
      if (first_ns < seconds * 1e9 / 4) call_ns_ = time_calls(seconds / 4);
    }
    return call_ns_ = time_calls(seconds);
  }

 private:
  double time_calls(double seconds) const {
    const auto calls = static_cast<int64_t>(std::max(seconds * 1e9 / std::max(call_ns_, 10.0), 1.0));
    return std::max(timer_(calls), 1.0) / calls;
  }

  Timer timer_;
  double call_ns_ = 0;
};

}  // namespace tftune
