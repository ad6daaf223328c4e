// Which problems of a large workload are tuned.
#include "tune/workload/representatives.hpp"

#include "profile/lookup.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"

namespace tftune::test {
namespace {

Job product_job(int64_t m, int64_t n, int64_t k) {
  Job job{.tunable = &require_tunable("gemm"), .problem = gemm_problem(m)};
  job.problem.shape = {{"m", {m}}, {"n", {n}}, {"k", {k}}};
  return job;
}

}  // namespace

TEST_SUITE("representatives") {
  TEST_CASE("a minute's representatives cover all of 2,000 shapes, and no two are nearly the same") {
    const Machine machine{detect_cpu()};
    for (const int seed : {1, 2, 3}) {
      std::mt19937 random(seed);
      std::vector<Job> jobs;
      for (int pair = 0; pair < 20; ++pair) {
        const int64_t n = int64_t(3 + pair) << random() % 12;
        const int64_t k = int64_t{64} << random() % 9;
        for (int64_t m = 1; m <= 100; ++m) jobs.push_back(product_job(m < 10 ? m : m * m / 10, n, k));
      }
      const Representatives representatives(jobs, budget_shares(machine, jobs), 60);
      std::vector<Entry> entries;
      for (const size_t job : representatives.planned(static_cast<size_t>(60 / representatives.slot_seconds()))) {
        const Problem& problem = jobs[job].problem;
        for (const Entry& other : entries) {
          const bool same_pair = dimension(other.problem, "n") == dimension(problem, "n") &&
                                 dimension(other.problem, "k") == dimension(problem, "k");
          CHECK_FALSE(
              (same_pair && std::abs(std::log2(1.0 * dimension(other.problem, "m") / dimension(problem, "m"))) < 0.1));
        }
        entries.push_back(marked_entry(problem, 16));
      }
      const Profile profile{{{hardware_of(machine.cpu), entries}}};
      CHECK(std::ranges::all_of(
          jobs, [&](const Job& job) { return covers(profile, machine, job.tunable->op(), job.problem); }));
    }
  }

  TEST_CASE("a job's line is along its rows, unless only another extent varies") {
    const std::vector<Line> lines =
        lines_through({product_job(4, 64, 64), product_job(90, 64, 64), product_job(1, 10, 32), product_job(1, 70, 32),
                       product_job(4, 80, 64)});
    CHECK((lines[0].dimension == "m" && lines[0].least == 4 && lines[0].most == 90));
    CHECK((lines[2].dimension == "n" && lines[2].least == 10 && lines[2].most == 70));
  }

  TEST_CASE("what is left goes where the time is, and where neighbours disagree") {
    std::vector<Job> jobs;
    for (const int64_t n : {16, 4096}) {
      for (const int64_t m : {8, 16, 32}) jobs.push_back(product_job(m, n, 64));
    }
    const auto next_after_the_ends = [&](double disagreement) {
      Representatives representatives(jobs, {1, 1, 1, 3, 3, 3}, 60);
      for (const size_t end : {0, 2, 3, 5})
        representatives.add(end, [&](size_t job, size_t, size_t) { return job == 1 ? disagreement : 1; });
      return representatives.next();
    };
    CHECK(next_after_the_ends(1) == 4);
    CHECK(next_after_the_ends(10) == 1);
  }
}

}  // namespace tftune::test
