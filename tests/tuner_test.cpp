// The tuner with real worker processes, on the toy op.
#include "tune/run/tuner.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include "base/text.hpp"
#include "profile/store.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "support/toy.hpp"
#include "tune/run/benchmark.hpp"

namespace tftune::test {
namespace {

class ToyRun {
 public:
  Job job(int64_t n, const std::string& kernels) const {
    return {.tunable = &toy_tunable(),
            .problem = {.op = "toy",
                        .shape = {{"n", {n}}},
                        .attributes = {{"kernels", kernels}, {"log", folder_.path() / "log"}},
                        .threads = 1}};
  }

  TuneResult tune(const std::vector<Job>& jobs, double budget_seconds = 1000) const {
    return tftune::tune(machine, {.jobs = jobs},
                        {.budget_seconds = budget_seconds,
                         .profile = profile,
                         .workers = workers,
                         .on_progress = on_progress,
                         .longest_confirm_seconds = 0.01});
  }

  /// How many workers have run this kernel on this problem.
  int64_t runs_of(const std::string& line) const {
    return std::ranges::count(split(file_text(folder_.path() / "log"), '\n'), line);
  }

  void move_on_in_time() const { folder_.write("log.later", ""); }

  int64_t files() const { return std::distance(std::filesystem::directory_iterator(folder_.path()), {}); }

 private:
  Folder folder_;

 public:
  Machine machine{detect_cpu()};
  std::filesystem::path profile = folder_.path() / "profile.json";
  WorkerOptions workers{.command = {"/proc/self/exe", "toy-worker"}, .patience_seconds = 2, .under_load = true};
  std::function<void(const Progress&)> on_progress;
};

}  // namespace

TEST_SUITE("tuner") {
  TEST_CASE("kernels that crash, hang, lose the device or skip their tail cost one candidate each") {
    const ToyRun run;
    const Outcome outcome = run.tune({run.job(9, "crashes skips_tail hangs good loses_device")}).outcomes.at(0);
    CHECK(outcome.status == Status::tuned);
    CHECK(outcome.entry.evidence.ratio.estimate == doctest::Approx(0.7));
    std::map<std::string, std::string> reasons;
    for (const Evaluation& failure : outcome.history.failures())
      reasons[text_knob(failure.config, "kernel")] = failure.reason;
    CHECK_HAS(reasons["crashes"], "crashed (exit code 11)");
    CHECK_HAS(reasons["hangs"], "hung");
    CHECK_HAS(reasons["loses_device"], "device was lost");
    CHECK_HAS(reasons["skips_tail"], "column 8 was not written");
    CHECK(run.runs_of("9 crashes") == 1);
    CHECK(run.runs_of("9 good") >= 4);
    CHECK(text_knob(read_profile(run.profile).sections.at(0).entries.at(0).config, "kernel") == "good");
    CHECK(run.files() == 2);
  }

  TEST_CASE("after SIGKILL a rerun repeats no finished work, and skips what was running") {
    const ToyRun run;
    // The larger problem goes first. The smaller one's first race is of five ties; its second kills the tuner.
    const std::vector jobs{run.job(9000, "good"), run.job(9, "a b c d e kills_tuner good")};
    const pid_t tuner = fork();
    if (tuner == 0) _exit(static_cast<int>(run.tune(jobs).outcomes.size()));
    int status = 0;
    waitpid(tuner, &status, 0);
    REQUIRE(WIFSIGNALED(status));
    const int64_t before = run.runs_of("9000 good");
    const TuneResult result = run.tune(jobs);
    CHECK(result.outcomes[0].resumed);
    CHECK(run.runs_of("9000 good") == before);
    CHECK(run.runs_of("9 a") == 1);
    CHECK(run.runs_of("9 kills_tuner") == 1);
    CHECK(result.outcomes[1].status == Status::tuned);
    CHECK(read_profile(run.profile).sections.at(0).entries.size() == 2);
  }

  TEST_CASE("an interrupt keeps what is finished") {
    ToyRun run;
    std::atomic<bool> interrupted = false;
    run.workers.interrupted = &interrupted;
    run.on_progress = [&](const Progress& progress) { interrupted = progress.finished_jobs == 1; };
    const TuneResult result = run.tune({run.job(9000, "good"), run.job(9, "good")});
    CHECK(result.interrupted);
    CHECK(result.outcomes[1].status == Status::unreached);
    CHECK(read_profile(run.profile).sections.at(0).entries.size() == 1);
    CHECK(overall_speedup(std::span(result.outcomes).first(1)) == doctest::Approx(1 / 0.7));
  }

  TEST_CASE("a winner reaches as far as it was seen to help, and at most four times") {
    const ToyRun run;
    const TuneResult result =
        run.tune({run.job(1000, "local"), run.job(1000, "good"), run.job(1000, "a"), run.job(8, "not_at_ten")});
    const Profile profile = read_profile(run.profile);
    const auto kernel_at = [&](int64_t n, const char* kernels) {
      return text_knob(look_up(profile, run.machine, toy_tunable().op(), run.job(n, kernels).problem).choice.config,
                       "kernel");
    };
    for (const int64_t n : {650, 1000, 1500}) CHECK(kernel_at(n, "local") == "local");
    for (const int64_t n : {250, 499, 2001, 4000}) CHECK(kernel_at(n, "local") == "plain");
    for (const int64_t n : {250, 4000}) CHECK(kernel_at(n, "good") == "good");
    for (const int64_t n : {249, 4001}) CHECK(kernel_at(n, "good") == "plain");
    CHECK(kernel_at(9, "not_at_ten") == "not_at_ten");
    CHECK(kernel_at(10, "not_at_ten") == "plain");
    CHECK(result.outcomes[2].entry.evidence.reach.most.empty());
  }

  TEST_CASE("a config that wins only on a slice, or only for a while, is not stored") {
    ToyRun run;
    std::vector jobs{run.job(1000, "for_slices"), run.job(1000, "good"), run.job(9, "fleeting"), run.job(1, "a")};
    for (const size_t sliced : {0, 1}) jobs[sliced].problem.attributes["heavy"] = "yes";
    run.on_progress = [&](const Progress& progress) {
      if (progress.finished_jobs == 3) run.move_on_in_time();
    };
    const std::vector<Outcome> outcomes = run.tune(jobs).outcomes;
    CHECK(outcomes[0].status == Status::kept_default);
    CHECK(outcomes[1].status == Status::tuned);
    CHECK_FALSE(outcomes[1].entry.evidence.slice.empty());
    CHECK(run.runs_of("9 fleeting") >= 4);
    CHECK(outcomes[2].status == Status::kept_default);
    const Profile profile = read_profile(run.profile);
    CHECK(std::ranges::count(profile.sections.at(0).entries, Config{{"kernel", "plain"}}, &Entry::config) == 3);
  }

  TEST_CASE("a resumed run leaves an entry that was stored after the interrupt") {
    ToyRun run;
    std::atomic<bool> interrupted = false;
    run.workers.interrupted = &interrupted;
    run.on_progress = [&](const Progress& progress) { interrupted = progress.finished_jobs == 1; };
    const std::vector jobs{run.job(9000, "good"), run.job(9, "good")};
    run.tune(jobs);
    Profile newer = read_profile(run.profile);
    newer.sections.at(0).entries.at(0).evidence.default_ns = 123;
    store(run.profile, newer);
    interrupted = false;
    run.on_progress = nullptr;
    const Outcome outcome = run.tune(jobs).outcomes.at(0);
    CHECK(outcome.resumed);
    CHECK(outcome.entry.evidence.default_ns == 123);
  }

  TEST_CASE("a budget that is over reaches nothing, and writes nothing") {
    const ToyRun run;
    for (const Outcome& outcome : run.tune({run.job(9, "good"), run.job(8, "good")}, 1e-6).outcomes)
      CHECK(outcome.status == Status::unreached);
    CHECK(run.files() == 0);
  }

  TEST_CASE("groups share the budget equally, and jobs within one by their time") {
    const ToyRun run;
    std::vector jobs{run.job(mebi, ""), run.job(mebi, ""), run.job(1, "")};
    jobs[1].count = 9;
    jobs[2].group = "other";
    const std::vector<double> shares = budget_shares(run.machine, jobs);
    CHECK(shares[0] + shares[1] == doctest::Approx(0.5));
    CHECK(shares[2] == doctest::Approx(0.5));
    CHECK(shares[1] > 3 * shares[0]);
  }

  TEST_CASE("a problem too slow or too large is timed on a slice that fits") {
    const ToyRun run;
    const Tunable& adam = require_tunable("adam");
    const Job job{.tunable = &adam,
                  .problem = adam.op().canonical({.shape = {{"n", {8 * gibi}}, {"tensors", {291}}}, .threads = 1})};
    CHECK(estimated_seconds(run.machine, adam, timed_problem(run.machine, job, 0.05, 1e15)) <= 0.05);
    CHECK(adam.footprint_bytes(run.machine, timed_problem(run.machine, job, 1e9, 8.0 * gibi)) <= 8.0 * gibi);
    CHECK_HAS(error_of([&] { timed_problem(run.machine, job, 1, 100); }, ErrorKind::out_of_memory),
              "no part of it fits");
  }

  TEST_CASE("a benchmark relates the config to the default and to the fastest probe, and a sweep ranks what is right") {
    const ToyRun run;
    const Job job = run.job(9, "plain good skips_tail");
    WorkerPool workers(run.workers);
    Benchmark result = benchmark(workers, run.machine, job, job.problem, {job.problem, {{"kernel", "good"}}}, 0);
    CHECK(result.median_ns == 70);
    CHECK(result.default_median_ns == 100);
    CHECK(result.fraction_of_limit == doctest::Approx(0.5));
    add_sweep(workers, run.machine, job, 0, result);
    REQUIRE(result.sweep.size() == 2);
    CHECK(text_knob(result.sweep[1].config, "kernel") == "plain");
    CHECK(result.failures.size() == 1);
  }
}

}  // namespace tftune::test
