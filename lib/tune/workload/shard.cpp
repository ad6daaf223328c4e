#include "tune/workload/shard.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace tftune {

std::vector<Job> jobs_of_shard(const Machine& machine, const std::vector<Job>& jobs, Shard shard) {
  const std::vector<double> shares = budget_shares(machine, jobs);
  // Shares are rounded to integers so that equal ones tie. Ties are broken by the time per call, which spreads the slow
  // problems, those that get the fewest samples, across the shards.
  using Cost = std::pair<int64_t, double>;
  std::vector<Cost> costs;
  for (size_t index = 0; index < jobs.size(); ++index) {
    costs.emplace_back(std::llround(shares[index] * 0x1p30) + 1,
                       estimated_seconds(machine, *jobs[index].tunable, jobs[index].problem));
  }
  std::vector<size_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return costs[index]; });

  // The costliest job first, each to the shard that has least so far.
  std::set<std::pair<Cost, int64_t>> loads;
  for (int64_t number = 1; number <= std::min(shard.count, std::ssize(jobs)); ++number) loads.emplace(Cost(), number);
  std::set<size_t> own;
  for (const size_t index : order) {
    const auto [load, number] = loads.extract(loads.begin()).value();
    loads.emplace(Cost(load.first + costs[index].first, load.second + costs[index].second), number);
    if (number == shard.number) own.insert(index);
  }
  std::vector<Job> result;
  for (const size_t index : own) result.emplace_back(jobs[index]).share = shares[index];
  return result;
}

}  // namespace tftune
