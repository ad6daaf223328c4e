#include "tftune/adam.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cmath>

#include "base/threads.hpp"
#include "support/adam.hpp"
#include "support/common.hpp"
#include "support/typed_adam.hpp"

namespace tftune::test {
namespace {

bool keeps_denormals() {
  volatile float tiny = 1e-38F;
  return tiny * 0.001F != 0;
}

void on_each_isa(void (*check)(const AdamStepper&)) {
  const std::array<Config, 3> configs{Config{}, Config{{"threads", 3}, {"block", 48}, {"unroll", 1}, {"prefetch", 0}},
                                      Config{{"threads", 2}, {"block", 20000}, {"unroll", 4}}};
  for (const Context& context : context_per_isa()) {
    check([&](std::span<const AdamTypedUpdate> updates, const AdamStepOptions& options, int config) {
      return adam_step(context, updates, options, {.config = configs.at(config)});
    });
  }
}

}  // namespace

TEST_SUITE("adam") {
  TEST_CASE("ten steps follow the reference at every tail length, unaligned, on each ISA that this CPU has") {
    for (const Context& context : context_per_isa()) {
      for (const AdamSettings& settings :
           {AdamSettings{}, with_l2, AdamSettings{.beta1 = 0, .weight_decay = 0.3, .decoupled_decay = true},
            AdamSettings{.weight_decay = 0.2, .maximize = true}}) {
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

  TEST_CASE("the direction is the true quotient to an ulp, for any magnitudes, zeros and infinities") {
    // With these settings and no gradient, the parameter becomes -(m / 2) / sqrt(v / 4).
    const AdamSettings settings{.learning_rate = 1, .beta1 = 0.5, .beta2 = 0.25, .epsilon = 0};
    for (const Context& context : context_per_isa()) {
      AdamArraySet arrays(5000);
      arrays.p.fill(0);
      arrays.g.fill(0);
      for (int i = 0; i < 5000; ++i) {
        arrays.m[i] = i % 101 == 0 ? 0 : std::ldexp(arrays.m[i], i % 81 - 40);
        arrays.v[i] = i % 7 == 0 ? 0 : i % 11 == 0 ? INFINITY : std::ldexp(arrays.v[i], i % 181 - 90);
      }
      arrays.step(AdamPlan(context, 5000, {.threads = 1}), settings, 1000);
      int wrong = 0;
      for (int i = 0; i < 5000; ++i) {
        const float expected = -arrays.m[i] / std::sqrt(arrays.v[i]);
        const bool same = arrays.p[i] == expected || (std::isnan(arrays.p[i]) && std::isnan(expected));
        wrong += same || (std::isnormal(expected) && std::nextafter(arrays.p[i], expected) == expected) ? 0 : 1;
      }
      CHECK(wrong == 0);
    }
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

  TEST_CASE("with a tiny epsilon, a gradient whose square is a denormal steps by the learning rate") {
    for (const Context& context : context_per_isa()) {
      for (const double epsilon : {1e-30, 1e-42, 0.0}) {
        std::vector<float> p(5000), g(5000, 1e-19F), m(5000), v(5000);
        g[7] = epsilon > 0 ? 0 : 1;
        AdamPlan(context, 5000, {.config = {{"threads", 3}, {"block", 16}}}).run({.epsilon = epsilon}, 1, p, g, m, v);
        CHECK(std::ranges::count_if(p, [](float value) { return std::abs(value + 1e-3) < 1e-6; }) ==
              (epsilon > 0 ? 4999 : 5000));
        CHECK(std::isfinite(p[7]));
      }
    }
  }

  TEST_CASE("a tensor with a tiny epsilon does not stop the next one's denormals from being flushed") {
    std::vector<float> p(2), g(2, 1e-19F), m(2), v(2);
    const auto update = [&](size_t at, double epsilon) {
      const auto one = [&](std::span<float> array) { return array.subspan(at, 1); };
      return AdamTypedUpdate{{.epsilon = epsilon}, 1, AdamPrecision::f32, one(p), one(g), one(m), one(v)};
    };
    adam_step(context_per_isa().back(), std::array{update(0, 0), update(1, 1e-15)}, {}, {.threads = 1});
    CHECK(v[0] > 0);
    CHECK(v[1] == 0);
    CHECK(keeps_denormals());
  }

  TEST_CASE("every precision follows the reference, with AMSGrad and clipping too") {
    on_each_isa(check_precisions_against_reference);
  }

  TEST_CASE("the norm and the bits are the same for every config, and in bf16 follow the seed") {
    on_each_isa(check_same_bits_for_every_config);
  }

  TEST_CASE("in bf16, changes below the last place add up") { on_each_isa(check_small_changes_add_up); }

  TEST_CASE("a gradient that is not finite skips the step with max_norm, and else gives NaN") {
    on_each_isa(check_non_finite_gradients);
  }

  TEST_CASE("the copy is rounded to nearest, and a change to it is followed on request") { on_each_isa(check_copies); }

  TEST_CASE("a list may mix precisions, and its gradients are zeroed in a skipped step too") {
    for (const float last : {1.0F, NAN}) {
      std::vector<float> p(37), g(37, 1), m(37), v(37);
      std::vector<uint16_t> short_p(69), short_g(69, 0x3F80), short_m(69), short_v(69);
      g.back() = last;
      const AdamTypedUpdate updates[]{
          {{.learning_rate = 1, .epsilon = 0}, 1, AdamPrecision::f32, p, g, m, v},
          {{.learning_rate = 1}, 1, AdamPrecision::bf16, short_p, short_g, short_m, short_v}};
      const AdamResult result = adam_step(context_per_isa().back(), updates, {.zero_gradients = true, .max_norm = 100});
      CHECK(result.skipped == std::isnan(last));
      CHECK(p.front() == doctest::Approx(result.skipped ? 0 : -1));
      CHECK((short_p.back() == 0) == result.skipped);
      CHECK(std::ranges::count(g, 0) + std::ranges::count(short_g, 0) == 37 + 69);
    }
  }

  TEST_CASE("the optimizer clips, and does not count a skipped step") {
    AdamOptimizer optimizer(context_per_isa().back());
    std::vector<float> p(2), g{3, 4}, m(2), v(2);
    const AdamTensor tensor{optimizer.add_tensor(optimizer.add_group({}), 2), p, g};
    CHECK(optimizer.step({&tensor, 1}, {.max_norm = 1}).gradient_norm == 5);
    g[0] = INFINITY;
    CHECK(optimizer.step({&tensor, 1}, {.max_norm = 1}).skipped);
    CHECK(optimizer.export_state(tensor.handle, m, v) == 1);
    CHECK(m[1] == doctest::Approx(0.08));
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
    std::vector<float> p(4), g(4), m(4), v(4);
    std::vector<uint16_t> shorts(4);
    const auto step = [&](const AdamTypedUpdate& update, const AdamStepOptions& options = {}) {
      adam_step(context, {&update, 1}, options);
    };
    CHECK_REJECTS(step({{}, 1, AdamPrecision::mixed_f16, p, g, m, v}), "gradients must have 4 elements; got 8");
    CHECK_REJECTS(step({{}, 1, AdamPrecision::f32, p, g, m, v, {}, shorts}), "only mixed precision has a copy");
    CHECK_REJECTS(step({{}, 1, AdamPrecision::mixed_bf16, p, shorts, m, v, {}, shorts}), "overlap");
    CHECK_REJECTS(step({{}, 1, AdamPrecision::f32, p, g, m, v}, {.max_norm = NAN}), "max_norm");
    CHECK_REJECTS(step({.precision = static_cast<AdamPrecision>(4)}), "not an AdamPrecision");
  }
}

}  // namespace tftune::test
