#include "tune/workload/representatives.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "profile/position.hpp"

namespace tftune {
namespace {

/// Each choice compares every cluster with every other.
constexpr size_t most_clusters = 1024;

/// Larger than the product of any distance and any ratio of weights, so that serving every job comes first.
constexpr double unserved_cost = 1e8;

}  // namespace

bool Representatives::needed(const Workload& workload, double budget_seconds) {
  const bool real =
      workload.weighted || std::ranges::any_of(workload.jobs, [](const Job& job) { return job.share > 0; });
  return real && workload.jobs.size() > 1 && shortest_slot_seconds * workload.jobs.size() > budget_seconds;
}

Representatives::Representatives(const std::vector<Job>& jobs, const std::vector<double>& shares, double budget_seconds)
    : lines_(lines_through(jobs)) {
  gather(jobs, shares);
  // A larger budget buys both more representatives and a longer search for each, unless it can barely serve every job.
  const double ample = 0.75 * std::sqrt(budget_seconds / 60);
  Representatives trial = *this;
  double slots = 0;
  const auto unserved = [](const Cluster& cluster) { return std::isinf(cluster.nearest.distance); };
  while (std::ranges::any_of(trial.clusters_, unserved) && slots * shortest_slot_seconds < budget_seconds) {
    const auto job = trial.next();
    if (!job) break;
    trial.add(*job);
    slots += 1.25;
  }
  slot_seconds_ = std::max(shortest_slot_seconds, std::min(ample, budget_seconds / slots));
}

void Representatives::gather(const std::vector<Job>& jobs, const std::vector<double>& shares) {
  std::vector<size_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t job) { return shares[job]; });
  std::vector<std::string> kinds;
  for (double steps_an_octave = 4;; steps_an_octave /= 2) {
    std::map<std::pair<std::string, double>, size_t> cells;
    clusters_.clear();
    kinds.clear();
    bool all_fit = true;
    for (const size_t job : order) {
      const Problem& problem = jobs[job].problem;
      const std::string kind = lines_[job].name(problem);
      const double at = std::log2(static_cast<double>(lines_[job].extent_of(problem)));
      const double cell = std::round(at * steps_an_octave);
      if (cells.size() == most_clusters && !cells.contains({kind, cell})) {
        all_fit = false;
        continue;
      }
      const auto [place, added] = cells.try_emplace({kind, cell}, clusters_.size());
      if (added) clusters_.push_back({job, at, at, at});
      if (added) kinds.push_back(kind);
      Cluster& cluster = clusters_[place->second];
      cluster.weight += shares[job];
      cluster.least = std::min(cluster.least, at);
      cluster.most = std::max(cluster.most, at);
    }
    if (all_fit || steps_an_octave == 1) break;
  }
  for (size_t index = 0; index < clusters_.size(); ++index) {
    Cluster& cluster = clusters_[index];
    cluster_of_[cluster.job] = index;
    for (size_t other = 0; other < clusters_.size(); ++other) {
      if (kinds[other] != kinds[index]) continue;
      const Cluster& served = clusters_[other];
      if (std::max(cluster.at - served.least, served.most - cluster.at) <= cutoff_octaves)
        cluster.serves.push_back({std::abs(cluster.at - served.at), other});
    }
  }
}

std::optional<size_t> Representatives::next() const {
  std::optional<size_t> best;
  double best_gain = 0;
  for (const Cluster& candidate : clusters_) {
    if (candidate.tried) continue;
    double gain = 0;
    for (const auto& [distance, index] : candidate.serves) {
      const Cluster& served = clusters_[index];
      gain += served.weight * served.stake * std::max(std::min(served.nearest.distance, unserved_cost) - distance, 0.0);
    }
    if (!best || gain > best_gain) std::tie(best, best_gain) = std::tie(candidate.job, gain);
  }
  return best;
}

void Representatives::add(size_t job, const Stake& stake) {
  if (!cluster_of_.contains(job)) return;
  pass_over(job);
  for (const auto& [distance, index] : clusters_[cluster_of_.at(job)].serves) {
    Cluster& served = clusters_[index];
    if (distance >= served.next_nearest.distance) continue;
    served.next_nearest = {distance, job};
    if (distance < served.nearest.distance) std::swap(served.nearest, served.next_nearest);
    const Near& second = std::isinf(served.next_nearest.distance) ? served.nearest : served.next_nearest;
    if (stake) served.stake = stake(served.job, served.nearest.index, second.index);
  }
}

void Representatives::pass_over(size_t job) { clusters_[cluster_of_.at(job)].tried = true; }

std::vector<size_t> Representatives::planned(size_t count) const {
  Representatives trial = *this;
  std::vector<size_t> jobs;
  for (auto job = trial.next(); job && jobs.size() < count; job = trial.next()) trial.add(jobs.emplace_back(*job));
  return jobs;
}

}  // namespace tftune
