// The machine's measured limits: FMA peak, read bandwidth of each cache and of memory, and each GPU's copy bandwidth.
#pragma once

#include <string>
#include <vector>

#include "tftune/context.hpp"

namespace tftune {

struct MeasuredLimit {
  std::string name;
  std::string device;
  int threads;
  double value;
  std::string unit;
};

/// Measures the CPU on one thread and on the whole thread budget, then each hardware GPU. Takes a few seconds.
std::vector<MeasuredLimit> measure_limits(const Context& context);

}  // namespace tftune
