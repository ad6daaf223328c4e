// A disturbed machine is noticed, measured around, and named. The loads here are simulated.
#include <sched.h>

#include <cmath>

#include "gate/gate.hpp"
#include "problem/json.hpp"
#include "profile/document.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "tune/search/confirm.hpp"
#include "tune/search/search.hpp"

namespace tftune::test {
namespace {

const Config team{{"threads", 2}};
const Config lone{{"threads", 1}};

/// Two threads are twice as fast as one, but until `busy_until` they are 50 times slower.
class BusySampler final : public Sampler {
 public:
  explicit BusySampler(double busy_until) : busy_until_(busy_until) {}

  double sample(const Config& config, double seconds) override {
    const bool busy = clock_ < busy_until_;
    was_busy_ |= busy;
    clock_ += seconds;
    return (config == lone ? 200 : busy ? 10000 : 100) * (1 + 0.01 * std::sin(1e4 * clock_));
  }
  void check(const Config& /*config*/) override {}
  void refresh() override {}
  double now() override { return clock_; }
  std::optional<Conditions> take_conditions() override {
    return Conditions{.waiting = std::exchange(was_busy_, false) ? 0.7 : 0.01};
  }

 private:
  double busy_until_;
  double clock_ = 0;
  bool was_busy_ = false;
};

Confirmed confirm_lone(BusySampler& sampler) {
  std::mt19937_64 random(1);
  return confirm(sampler, {team, std::nullopt, lone}, {.deadline = 1, .refresh_seconds = 0, .retry_until = 3}, random);
}

/// The candidate has lost its parallel loop, which does not show until `busy_until`.
class BusyPairing final : public Pairing {
 public:
  explicit BusyPairing(double busy_until) : busy_until_(busy_until) {
    deadline = 10;
    subjects_.push_back({"loop"});
  }
  void start_pass() override {}
  double now() override { return clock_; }
  Round measure_block(size_t /*subject*/) override {
    clock_ += 0.1;
    const double ns = 200 + std::sin(100 * clock_);
    return clock_ < busy_until_ ? Round{200, ns, {.steal = 0.5}} : Round{100, ns};
  }

 private:
  double busy_until_;
  double clock_ = 0;
};

}  // namespace

TEST_SUITE("disturbance") {
  TEST_CASE("steal time, waiting and throttling are read from the kernel's counters, and named") {
    const Folder root;
    root.write("proc/self/cgroup", "0::/job\n");
    root.write("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    const int own = sched_getcpu();
    const auto read_at = [&](int stolen_ticks, int throttled_ms) {
      // CPU 9000 is none of this process's.
      root.write("proc/stat",
                 fmt::format("cpu  1 0 1 9 0 0 0 {1}\ncpu{0} 1 0 1 9 0 0 0 {1}\ncpu9000 0 0 0 0 0 0 0 {2}\nintr 5\n",
                             own, stolen_ticks, 50 * throttled_ms));
      root.write("sys/fs/cgroup/job/cpu.stat", fmt::format("nr_throttled 3\nthrottled_usec {}000\n", throttled_ms));
      return LoadCounters(root.path()).read();
    };
    const LoadReading start = read_at(7, 1);
    CHECK_FALSE(conditions_between(start, read_at(9, 1), 1, {1, 0.02, 0.02}).disturbed());
    CHECK_HAS(to_string(conditions_between(start, read_at(47, 1), 1, {})), "hypervisor stole its CPU for 40%");
    CHECK_HAS(to_string(conditions_between(start, read_at(7, 301), 1, {1, 0.5, 0.5})), "quota throttled it for 30%");
    CHECK_HAS(to_string(conditions_between(start, start, 1, {0.5, 0.3, 0.4})), "other work was using for 60%");
    // A program with more threads than CPUs waits for itself.
    CHECK_FALSE(conditions_between(start, start, 1, {1, 0.6, 0.01}).disturbed());
  }

  TEST_CASE("blocks are measured again until the load has passed") {
    BusySampler sampler(2);
    const Confirmed verdict = confirm_lone(sampler);
    CHECK(verdict.config == team);
    CHECK(verdict.evidence.default_ns < 110);
    CHECK_FALSE(sampler.doubts(verdict.evidence.conditions));
  }

  TEST_CASE("a load that outlasts the budget leaves a doubtful result, unless it is the deployment's own") {
    for (const bool under_load : {false, true}) {
      BusySampler sampler(100);
      sampler.under_load = under_load;
      const Confirmed verdict = confirm_lone(sampler);
      CHECK(verdict.config == lone);
      CHECK(verdict.evidence.conditions.value_or(Conditions{}).disturbed());
      CHECK(sampler.doubts(verdict.evidence.conditions) == !under_load);
      CHECK(sampler.now() == doctest::Approx(under_load ? 1 : 3).epsilon(0.02));
    }
  }

  TEST_CASE("a race learns nothing from disturbed rounds") {
    BusySampler sampler(0.5);
    std::mt19937_64 random(1);
    SearchState state{.best = team};
    state.history.note({team, 100});
    SearchSpace space{
        .defaults = team, .knobs = {{"threads", {1, 2}}}, .seeds = {}, .legal = [](const Config&) { return true; }};
    SearchControl control{.deadline = [](const Config&) { return 1.0; }};
    race({sampler, space, control, random, state});
    CHECK(state.best == team);
    CHECK(state.history.cost(lone) == doctest::Approx(200).epsilon(0.05));
    CHECK(state.disturbance.has_value());
  }

  TEST_CASE("the gate waits for quiet blocks, and else says what its verdict rests on") {
    BusyPairing passing_load(5);
    const GateResult waited = run_gate(passing_load, {});
    CHECK(waited.verdict == Verdict::regression);
    CHECK(waited.findings.at(0).note.empty());
    for (const bool under_load : {false, true}) {
      BusyPairing lasting_load(100);
      const Finding finding = run_gate(lasting_load, {.under_load = under_load}).findings.at(0);
      CHECK_HAS(finding.note, "the machine was disturbed");
      CHECK_HAS(to_string(finding.conditions), "hypervisor stole");
      CHECK((lasting_load.now() < 2) == under_load);
    }
  }

  TEST_CASE("merging prefers the quiet measurement, and among old entries the one whose default was not slowed") {
    const auto measured = [](int64_t kc, double default_ns, double ratio, std::optional<Conditions> conditions) {
      Entry entry = marked_entry(gemm_problem(8), kc);
      entry.evidence = {.tuned_ns = default_ns * ratio,
                        .default_ns = default_ns,
                        .ratio = {ratio, ratio, ratio},
                        .conditions = conditions};
      return entry;
    };
    Entry sliced = measured(48, 150, 0.85, std::nullopt);
    sliced.evidence.slice = {{"m", {8}}, {"n", {32}}, {"k", {256}}};
    // From the best to the worst.
    const std::vector entries{measured(8, 3000, 0.9, Conditions{}),
                              measured(16, 1100, 1, Conditions{}),
                              measured(24, 1300, 0.8, std::nullopt),
                              sliced,
                              measured(32, 1100, 0.9, std::nullopt),
                              measured(40, 50000, 0.02, std::nullopt),
                              measured(56, 1100, 0.1, Conditions{.steal = 0.5})};
    for (size_t better = 0; better + 1 < entries.size(); ++better) {
      for (const size_t first : {0, 1}) {
        ProfileDocument merged;
        for (const size_t offset : {first, 1 - first}) merged.add(profile_json({entries[better + offset]}));
        CHECK(config_from(merged.release()["devices"][0]["entries"][0]["config"]) == entries[better].config);
      }
    }
  }
}

}  // namespace tftune::test
