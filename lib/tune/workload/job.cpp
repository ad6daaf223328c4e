#include "tune/workload/job.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/fail.hpp"
#include "machine/isa.hpp"
#include "machine/limits.hpp"
#include "problem/json.hpp"
#include "problem/text.hpp"
#include "tune/user/program_trial.hpp"

namespace tftune {

Json trial_request(const Job& job, const Problem& timed) {
  Json request{{"open", problem_json(timed)}, {"parts", job.parts}};
  if (Json recipe = job.tunable != nullptr ? job.tunable->recipe() : Json(); !recipe.is_null())
    request["spec"] = std::move(recipe);
  return request;
}

std::unique_ptr<Trial> open_requested_trial(const Context& context, const Problem& problem, const Json& request) {
  if (request.contains("spec")) return open_program_trial(context, request["spec"], problem);
  return require_tunable(problem.op).open(context, problem, request.at("parts").get<std::vector<int64_t>>());
}

double estimated_seconds(const Machine& machine, const Tunable& tunable, const Problem& problem) {
  const Work work = tunable.work(problem);
  if (on_gpu(problem)) {
    const GpuInfo& gpu = gpu_of(machine, problem);
    return 3e-6 + work.bytes / (gpu.software ? 1e9 : gpu.type == "discrete" ? 1e12 : 5e10);
  }
  const double cores = std::min(problem.threads, machine.cpu.physical_cores);
  const double flops_per_second = cores * float_lanes(kernel_isa(machine.cpu)) * 9e9 * work.peak_over_fma;
  return 2e-7 + std::max(work.flops / flops_per_second, work.bytes / std::min(cores * 15e9, 150e9));
}

double memory_allowance(const Machine& machine, const Problem& problem) {
  const auto host = static_cast<double>(available_memory_bytes());
  if (!on_gpu(problem)) return 0.85 * host;
  const GpuInfo& gpu = gpu_of(machine, problem);
  return 0.85 * (gpu.type == "discrete" ? gpu.memory_bytes : std::min<double>(host, gpu.memory_bytes));
}

Problem timed_problem(const Machine& machine, const Job& job, double seconds, double memory_bytes) {
  const Tunable& tunable = *job.tunable;
  const double whole_seconds = estimated_seconds(machine, tunable, job.problem);
  // Aim at half of the limit, so that a problem just over it is not sliced for a negligible saving.
  double fraction = whole_seconds > seconds ? seconds / 2 / whole_seconds : 1;
  for (int attempt = 0; attempt < 40; ++attempt, fraction /= 2) {
    Problem part = fraction < 1 ? tunable.op().canonical(tunable.slice(job.problem, fraction)) : job.problem;
    if (part.shape == job.problem.shape) part = job.problem;
    if (tunable.footprint_bytes(machine, part) <= memory_bytes) return part;
  }
  fail(ErrorKind::out_of_memory, "{} needs {}, and no part of it fits in the {} that is free", to_string(job.problem),
       format_bytes(tunable.footprint_bytes(machine, job.problem)), format_bytes(memory_bytes));
}

double whole_over_slice(const Entry& entry) {
  if (entry.evidence.slice.empty()) return 1;
  try {
    const Tunable& tunable = require_tunable(entry.problem.op);
    const auto work_at = [&](const Shape& shape) {
      Problem problem = entry.problem;
      problem.shape = shape;
      const Work work = tunable.work(tunable.op().canonical(problem));
      return work.flops > 0 ? work.flops : work.bytes;
    };
    return work_at(entry.problem.shape) / work_at(entry.evidence.slice);
  } catch (const Error&) {
    return 1;  // This release does not know the problem.
  }
}

std::vector<double> budget_shares(const Machine& machine, const std::vector<Job>& jobs) {
  std::vector<double> shares;
  double shard_share = 0;
  for (const Job& job : jobs) shard_share += job.share;
  if (shard_share > 0) {
    for (const Job& job : jobs) shares.push_back(job.share / shard_share);
    return shares;
  }
  struct Totals {
    double seconds = 0;
    double jobs = 0;
  };
  std::map<std::string, Totals> groups;
  for (const Job& job : jobs) {
    shares.push_back(job.count * estimated_seconds(machine, *job.tunable, job.problem));
    groups[job.group].seconds += shares.back();
    groups[job.group].jobs += 1;
  }
  for (size_t index = 0; index < jobs.size(); ++index) {
    const Totals& group = groups[jobs[index].group];
    shares[index] = (0.75 * shares[index] / group.seconds + 0.25 / group.jobs) / static_cast<double>(groups.size());
  }
  return shares;
}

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
