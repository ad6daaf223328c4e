// Times a network's layers and conversions, picks the layouts, and then times whole chains to see if it was right.
#pragma once

#include "profile/profile.hpp"
#include "tune/layout/costs.hpp"
#include "tune/layout/network.hpp"

namespace tftune {

struct Conversion {
  size_t before;  ///< The index of the op that it precedes; the number of ops if it follows the last.
  std::string from;
  std::string to;
  double predicted_ns;
};

/// A layout for each op.
struct TimedChain {
  std::string name;  ///< "planned", or as in "all-NCHW".
  std::vector<std::string> layouts;
  std::vector<Conversion> conversions{};
  double predicted_ns = 0;
  double measured_ns = 0;
  Ratio ratio{};  ///< The planned chain's time over this one's.
};

struct NetworkPlan {
  int threads = 1;
  std::vector<std::string> kernels;  ///< The libraries whose kernels were timed.
  ChainCosts costs;
  std::vector<TimedChain> chains;   ///< The planned one, then each layout that every op can run in.
  std::vector<std::string> notes;   ///< Why NCHW or NHWC is not among them, and what disturbed the times.
  std::vector<std::string> faults;  ///< Wrong results. A layout in which an op is wrong is left out of the plan.
};

/// Measures for about that long, but at least a few rounds. Throws if the network does not fit in memory, or if an op
/// has no kernel.
NetworkPlan plan_network(const Context& context, const Network& network, double seconds);

}  // namespace tftune
