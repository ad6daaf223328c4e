// Splits a workload among machines of one kind, which agree on the split without talking to each other.
#pragma once

#include "tune/workload/job.hpp"

namespace tftune {

struct Shard {
  int64_t number = 1;  ///< From 1 to `count`.
  int64_t count = 1;
};

/// The shard's jobs, in their order; perhaps none. A job's cost is its share of the tuning budget, which it keeps.
/// The split depends only on the jobs and the hardware, and no shard costs more than the mean plus one job.
std::vector<Job> jobs_of_shard(const Machine& machine, const std::vector<Job>& jobs, Shard shard);

}  // namespace tftune
