#include "tftune/adam.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <cmath>

#include "core/state.hpp"
#include "core/threads.hpp"
#include "support/arrays.hpp"
#include "support/common.hpp"
#include "support/spaces.hpp"

namespace tftune::test {
namespace {

/// One parameter under torch.optim.Adam's documented algorithm, in double precision.
struct ReferenceAdam {
  double p;
  double m = 0;
  double v = 0;
  int steps = 0;

  void step(const AdamSettings& s, double g) {
    ++steps;
    if (s.decoupled_decay) {
      p *= 1 - s.learning_rate * s.weight_decay;
    } else {
      g += s.weight_decay * p;
    }
    m = s.beta1 * m + (1 - s.beta1) * g;
    v = s.beta2 * v + (1 - s.beta2) * g * g;
    p -= s.learning_rate * m / (1 - std::pow(s.beta1, steps)) /
         (std::sqrt(v / (1 - std::pow(s.beta2, steps))) + s.epsilon);
  }
};

struct AdamArraySet {
  explicit AdamArraySet(int64_t size) : p(size, 1), g(size, 2, 0.25, 1), m(size, 3), v(size, 4, 0, 1) {}
  void step(const AdamPlan& plan, const AdamSettings& settings, int64_t number) {
    plan.run(settings, number, p, g, m, v);
  }
  bool same_bits(const AdamArraySet& other) const {
    return p.same_bits(other.p) && m.same_bits(other.m) && v.same_bits(other.v);
  }
  Unaligned p, g, m, v;
};

const AdamSettings with_l2{.learning_rate = 0.01, .weight_decay = 0.1};

bool keeps_denormals() {
  volatile float tiny = 1e-38F;
  return tiny * 0.001F != 0;
}

}  // namespace

TEST_SUITE("adam") {
  TEST_CASE("ten steps follow the reference at every tail length, unaligned, on every ISA") {
    for (const Context& context : context_per_isa()) {
      for (const AdamSettings& settings :
           {AdamSettings{}, with_l2, AdamSettings{.beta1 = 0, .weight_decay = 0.3, .decoupled_decay = true}}) {
        double worst = 0;
        for (int64_t size = 0; size < 70; ++size) {
          AdamArraySet arrays(size);
          arrays.m.fill(0);
          arrays.v.fill(0);
          std::vector<ReferenceAdam> expected(size);
          for (int64_t i = 0; i < size; ++i) expected[i].p = arrays.p[i];
          const AdamPlan plan(context, size);
          for (int step = 1; step <= 10; ++step) {
            fill_random(arrays.g, step, step % 2 == 0 ? 0.25F : -1, step % 2 == 0 ? 1 : -0.25F);
            arrays.step(plan, settings, step);
            for (int64_t i = 0; i < size; ++i) expected[i].step(settings, arrays.g[i]);
          }
          for (int64_t i = 0; i < size; ++i) {
            const double error = std::abs(arrays.p[i] - expected[i].p) + std::abs(arrays.m[i] - expected[i].m) +
                                 std::abs(arrays.v[i] - expected[i].v);
            worst = error <= worst ? worst : error;
          }
        }
        CHECK(worst < 2e-6);
      }
    }
  }

  TEST_CASE("every config, layout and thread count gives the same bits") {
    const Tunable& tunable = require_tunable("adam");
    const std::vector<int64_t> sizes{5003, 1, 0, 16, 2500};
    for (const Context& context : context_per_isa()) {
      std::vector<AdamArraySet> expected(sizes.begin(), sizes.end());
      for (AdamArraySet& arrays : expected) arrays.step(AdamPlan(context, arrays.p.size(), {.threads = 1}), with_l2, 8);
      const Problem problem = AdamOptimizer(context, sizes).choice().problem;
      for (Config config : covering_configs(tunable, context.state().cpu_machine, problem, 20)) {
        INFO(to_string(config));
        std::vector<AdamArraySet> got(sizes.begin(), sizes.end());
        AdamOptimizer optimizer(context, sizes, {.config = config});
        std::vector<AdamTensor> tensors;
        for (size_t i = 0; i < sizes.size(); ++i) {
          optimizer.import_state(i, got[i].m, got[i].v, 7);
          tensors.push_back({got[i].p, got[i].g});
        }
        optimizer.step(with_l2, tensors);
        for (size_t i = 0; i < sizes.size(); ++i) {
          optimizer.export_state(i, got[i].m, got[i].v);
          CHECK(got[i].same_bits(expected[i]));
        }
        config.erase("layout");
        AdamArraySet own(sizes[0]);
        own.step(AdamPlan(context, sizes[0], {.config = config}), with_l2, 8);
        CHECK(own.same_bits(expected[0]));
      }
    }
  }

  TEST_CASE("a tensor without gradients sits the step out, and a refused step changes nothing") {
    AdamOptimizer optimizer(context_per_isa().back(), std::vector<int64_t>{20, 30});
    AdamArraySet first(20);
    AdamArraySet second(30);
    const AdamArraySet untouched(30);
    optimizer.step({}, std::vector<AdamTensor>{{first.p, first.g}, {second.p, {}}});
    CHECK(second.p.same_bits(untouched.p));
    const Unaligned before = first.p;
    CHECK_REJECTS(optimizer.step({}, std::vector<AdamTensor>{{first.p, first.g}, {second.p, first.g}}),
                  "30 elements; got 20");
    CHECK(first.p.same_bits(before));
    CHECK(optimizer.export_state(0, first.m, first.v) == 1);
    CHECK(optimizer.export_state(1, second.m, second.v) == 0);
    CHECK(second.m[29] == 0);
  }

  TEST_CASE("timing a trial leaves a live optimizer's state alone") {
    const Context& context = context_per_isa().back();
    AdamOptimizer optimizer(context, std::vector<int64_t>{100});
    const Choice& choice = optimizer.choice();
    require_tunable("adam").open(context, choice.problem, {})->prepare(choice.config)(5);
    AdamArraySet arrays(100);
    ReferenceAdam expected{arrays.p[99]};
    optimizer.step(with_l2, std::vector<AdamTensor>{{arrays.p, arrays.g}});
    expected.step(with_l2, arrays.g[99]);
    CHECK(arrays.p[99] == doctest::Approx(expected.p).epsilon(1e-6));
  }

  TEST_CASE("denormal moments are flushed on every thread, and every thread's floating-point mode survives") {
    for (const Context& context : context_per_isa()) {
      AdamArraySet arrays(5000);
      arrays.g.fill(0);
      arrays.m.fill(1e-40F);
      arrays.v.fill(1e-40F);
      std::fesetround(FE_UPWARD);
      arrays.step(AdamPlan(context, 5000, {.config = {{"threads", 1}}}), {}, 1);
      CHECK(std::fegetround() == FE_UPWARD);
      std::fesetround(FE_TONEAREST);
      arrays.m.fill(1e-40F);
      arrays.step(AdamPlan(context, 5000, {.config = {{"threads", 3}, {"block", 16}}}), {}, 1);
      CHECK(arrays.m.same_bits(arrays.g));
      CHECK(arrays.v.same_bits(arrays.g));
      std::atomic<int> unchanged = 0;
      parallel(3, [&](int /*thread*/, int /*team*/) { unchanged += keeps_denormals() ? 1 : 0; });
      CHECK(unchanged == 3);
    }
  }

  TEST_CASE("a forked child runs a threaded plan, and does not hang") {
    const AdamPlan plan(context_per_isa().back(), 9000, {.config = {{"threads", 3}, {"block", 512}}});
    AdamArraySet parent(9000);
    AdamArraySet child(9000);
    parent.step(plan, {}, 1);
    const pid_t pid = fork();
    if (pid == 0) {
      alarm(60);
      child.step(plan, {}, 1);
      _exit(child.same_bits(parent) ? 0 : 1);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    CHECK(status == 0);
  }

  TEST_CASE("bad arguments are refused by name") {
    const Context& context = context_per_isa().back();
    AdamArraySet arrays(10);
    const AdamPlan plan(context, 10);
    CHECK_REJECTS(AdamPlan(context, -1), "at least 0");
    CHECK_REJECTS(AdamPlan(context, INT64_MAX), "2^48");
    CHECK_REJECTS(AdamPlan(context, 10, {.config = {{"block", 0}}}), "block must be from 16");
    CHECK_REJECTS(AdamPlan(context, 10, {.config = {{"tile", 4}}}), "no knob 'tile'");
    CHECK_REJECTS(AdamPlan(context, 10, {.config = {{"unroll", "four"}}}), "unroll must be a whole number");
    CHECK_REJECTS(arrays.step(plan, {}, 0), "steps count from 1");
    CHECK_REJECTS(arrays.step(plan, {.beta2 = 1}, 1), "beta2");
    CHECK_REJECTS(arrays.step(plan, {.learning_rate = NAN}, 1), "learning_rate");
    CHECK_REJECTS(arrays.step(AdamPlan(context, 11), {}, 1), "11 elements; got 10");
    CHECK_REJECTS(plan.run({}, 1, arrays.p, arrays.g, arrays.m, arrays.m), "overlap");
  }
}

}  // namespace tftune::test
