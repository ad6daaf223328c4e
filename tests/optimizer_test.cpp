#include "support/adam.hpp"
#include "support/common.hpp"
#include "support/profiles.hpp"
#include "support/spaces.hpp"

namespace tftune::test {
namespace {

/// An optimizer with one group, and the arrays of its tensors.
struct Training {
  Training(const Context& context, const std::vector<int64_t>& sizes, const Config& config = {})
      : optimizer(context, {.config = config}), arrays(sizes.begin(), sizes.end()) {
    optimizer.add_group(with_l2);
    for (const int64_t size : sizes) handles.push_back(optimizer.add_tensor(0, size));
  }

  AdamTensor tensor(size_t index) { return {handles[index], arrays[index].p, arrays[index].g}; }

  void step(const std::vector<size_t>& which, const AdamStepOptions& options = {}) {
    std::vector<AdamTensor> tensors(which.size());
    std::ranges::transform(which, tensors.begin(), [&](size_t index) { return tensor(index); });
    optimizer.step(tensors, options);
  }

  void import_state(size_t index, int64_t steps) {
    optimizer.import_state(handles[index], arrays[index].m, arrays[index].v, steps);
  }
  int64_t export_state(size_t index) {
    return optimizer.export_state(handles[index], arrays[index].m, arrays[index].v);
  }

  AdamOptimizer optimizer;
  std::vector<AdamArraySet> arrays;
  std::vector<AdamHandle> handles;
};

Entry owned_adam_entry(Shape shape, Config config, double tuned_ns, double ratio = 1) {
  return {.problem = {.op = "adam", .shape = std::move(shape), .attributes = {{"state", "owned"}}, .threads = 3},
          .config = std::move(config),
          .revision = 1,
          .evidence = {tuned_ns, tuned_ns / ratio, {ratio, ratio, ratio}}};
}

Context context_with(std::vector<Entry> entries) {
  Context context = context_for(kernel_isa(context_per_isa().back()));
  profile_of(context).replace({{{{hardware_of(context.cpu()), std::move(entries)}}}});
  return context;
}

}  // namespace

TEST_SUITE("optimizer") {
  TEST_CASE("groups, a changing learning rate, missing gradients and moving memory follow the reference") {
    std::vector<AdamSettings> groups{with_l2, {.beta1 = 0.5, .weight_decay = 0.3, .decoupled_decay = true}};
    AdamOptimizer optimizer(context_per_isa().back());
    CHECK(optimizer.add_group(groups[0]) == 0);
    CHECK(optimizer.add_group({}) == 1);
    optimizer.set_settings(1, groups[1]);
    std::vector<AdamHandle> handles;
    std::vector<AdamArraySet> arrays;
    std::vector<ReferenceAdam> expected;
    std::mt19937 random(5);
    for (int step = 0; step < 30; ++step) {
      if (step % 4 == 0) {
        handles.push_back(optimizer.add_tensor(handles.size() / 2 % 2, 17 + step));
        expected.push_back({arrays.emplace_back(17 + step).p[16]});
      }
      optimizer.set_learning_rate(step % 2, groups[step % 2].learning_rate = 0.05 / (1 + step));
      arrays = std::vector(arrays);
      const double scale = 1 + step % 3;
      std::vector<AdamTensor> tensors;
      for (size_t index = 0; index < handles.size(); ++index) {
        const auto part = random() % 4;
        if (part == 0) tensors.push_back({handles[index], arrays[index].p, {}});
        if (part < 2) continue;
        tensors.push_back({handles[index], arrays[index].p, arrays[index].g});
        expected[index].step(groups[index / 2 % 2], scale * arrays[index].g[16]);
      }
      std::ranges::shuffle(tensors, random);
      optimizer.step(tensors, {.gradient_scale = scale});
    }
    for (size_t index = 0; index < handles.size(); ++index) {
      CHECK(optimizer.steps(handles[index]) == expected[index].steps);
      CHECK(arrays[index].p[16] == doctest::Approx(expected[index].p).epsilon(2e-6));
    }
    CHECK(optimizer.settings(1).beta1 == 0.5);
  }

  TEST_CASE("every config, layout and thread count gives the bits of scaling first, stepping, and then zeroing") {
    const Tunable& tunable = require_tunable("adam");
    const std::vector<int64_t> sizes{5003, 1, 0, 16, 2500};
    for (const Context& context : context_per_isa()) {
      std::vector<AdamArraySet> expected(sizes.begin(), sizes.end());
      for (AdamArraySet& arrays : expected) {
        for (float& gradient : std::span<float>(arrays.g)) gradient *= 0.3F;
        arrays.step(AdamPlan(context, arrays.p.size(), {.threads = 1}), with_l2, 8);
      }
      const Problem problem = Training(context, sizes).optimizer.choice().problem;
      bool zero = false;
      for (Config config : covering_configs(tunable, devices_of(context).machine(false), problem, 20)) {
        INFO(to_string(config));
        Training training(context, sizes, config);
        for (size_t index = 0; index < sizes.size(); ++index) training.import_state(index, 7);
        training.step({0, 1, 2, 3, 4}, {.gradient_scale = 0.3, .zero_gradients = zero = !zero});
        for (size_t index = 0; index < sizes.size(); ++index) {
          training.export_state(index);
          CHECK(training.arrays[index].same_bits(expected[index]));
          Unaligned gradients = AdamArraySet(sizes[index]).g;
          if (zero) gradients.fill(0);
          CHECK(training.arrays[index].g.same_bits(gradients));
        }
        config.erase("layout");
        AdamArraySet own(sizes[0]);
        own.g = expected[0].g;
        own.step(AdamPlan(context, sizes[0], {.config = config}), with_l2, 8);
        CHECK(own.same_bits(expected[0]));
      }
    }
  }

  TEST_CASE("state survives a change of layout, between optimizers and within one") {
    const Context context = context_with({owned_adam_entry({{"n", {1500}}}, {{"layout", "interleaved"}}, 1000)});
    Training changing(context, {1500, 77});
    changing.step({0});
    CHECK(text_knob(changing.optimizer.choice().config, "layout") == "interleaved");
    Training resumed(context, {1500}, {{"layout", "separate"}});
    const int64_t steps = changing.export_state(0);
    resumed.arrays[0] = changing.arrays[0];
    resumed.import_state(0, steps);
    resumed.step({0});
    changing.step({0, 1});
    CHECK(text_knob(changing.optimizer.choice().config, "layout") == "separate");
    CHECK(changing.export_state(0) == 2);
    CHECK(resumed.export_state(0) == 2);
    CHECK(changing.arrays[0].same_bits(resumed.arrays[0]));
  }

  TEST_CASE("state is made at first use, and released after so many steps without use") {
    Training training(context_per_isa().back(), {64, 64, 64, 64});
    AdamOptimizer& optimizer = training.optimizer;
    CHECK(optimizer.statistics().state_bytes == 0);
    CHECK(optimizer.statistics().working_set_bytes == 4 * 64 * 16);
    training.step({0, 1, 2});
    training.step({0, 1});
    training.step({0});
    CHECK(optimizer.statistics().state_bytes == 3 * 64 * 8);
    CHECK(optimizer.release_unused(3).empty());
    training.import_state(3, 9);
    CHECK(optimizer.release_unused(2) == std::vector{training.handles[2]});
    CHECK(optimizer.release_unused(1) == std::vector{training.handles[1]});
    CHECK(optimizer.statistics().tensors == 4);
    CHECK(optimizer.statistics().tensors_with_state == 2);
    CHECK(optimizer.statistics().state_bytes == 2 * 64 * 8);
    CHECK(training.export_state(1) == 0);
    CHECK(training.arrays[1].v[63] == 0);
    ReferenceAdam afresh{training.arrays[1].p[63]};
    afresh.step(with_l2, training.arrays[1].g[63]);
    optimizer.remove_tensor(training.handles[0]);
    training.step({1, 3});
    CHECK(training.arrays[1].p[63] == doctest::Approx(afresh.p).epsilon(1e-6));
    CHECK(optimizer.steps(training.handles[3]) == 10);
    CHECK(optimizer.release_unused(0).size() == 2);
  }

  TEST_CASE("a refused call names its cause and changes nothing") {
    Training training(context_per_isa().back(), {20, 20, 30});
    AdamOptimizer& optimizer = training.optimizer;
    training.step({0, 1});
    const Unaligned before = training.arrays[0].p;
    const auto with_first = [&](const AdamTensor& other, const AdamStepOptions& options = {}) {
      optimizer.step(std::vector{training.tensor(0), other}, options);
    };
    const AdamTensor sharing{training.handles[1], training.arrays[1].p, training.arrays[0].g};
    CHECK_REJECTS(with_first({training.handles[2], training.arrays[2].p, training.arrays[1].g}), "30 elements; got 20");
    CHECK_REJECTS(with_first(training.tensor(0)), "listed twice");
    CHECK_REJECTS(with_first({training.handles[1], training.arrays[0].p, training.arrays[1].g}), "must not overlap");
    CHECK_REJECTS(with_first({training.handles[1], training.arrays[1].p, training.arrays[0].p}), "must not overlap");
    CHECK_REJECTS(with_first(sharing, {.zero_gradients = true}), "must not overlap");
    CHECK_REJECTS(with_first(training.tensor(1), {.gradient_scale = 1e39}), "gradient_scale");
    CHECK_REJECTS(with_first(Training(context_per_isa().back(), {20, 20}).tensor(1)), "no tensor with the handle");
    optimizer.remove_tensor(training.handles[2]);
    CHECK(optimizer.add_tensor(0, 30) != training.handles[2]);
    CHECK_REJECTS(with_first(training.tensor(2)), "no tensor with the handle");
    CHECK_REJECTS(optimizer.set_learning_rate(0, -1), "learning_rate");
    CHECK_REJECTS(optimizer.add_group({.beta1 = 1}), "beta1");
    CHECK_REJECTS(optimizer.add_tensor(1, 5), "no group 1; the optimizer has 1");
    CHECK_REJECTS(optimizer.add_tensor(0, -5), "got -5");
    CHECK_REJECTS(training.import_state(0, -1), "steps must be from 0");
    CHECK_REJECTS(optimizer.release_unused(-1), "at least 0");
    CHECK_REJECTS(AdamOptimizer(context_per_isa().back(), {.config = {{"layout", "blocked"}}}),
                  "layout must be one of");
    CHECK(training.arrays[0].p.same_bits(before));
    CHECK(optimizer.settings(0).learning_rate == with_l2.learning_rate);
    with_first(sharing);
    CHECK(optimizer.steps(training.handles[0]) == 2);
  }

  TEST_CASE("a list on the caller's arrays gives each tensor its own settings and step, or refuses it whole") {
    for (const Context& context : context_per_isa()) {
      const std::vector<int64_t> sizes{1, 37, 70001};
      std::vector<AdamArraySet> arrays(sizes.begin(), sizes.end());
      const std::vector<AdamArraySet> before = arrays;
      using Floats = std::span<float>;
      std::vector<AdamTypedUpdate> updates;
      for (AdamArraySet& set : arrays) {
        const AdamSettings settings = updates.size() == 1 ? AdamSettings{.maximize = true} : with_l2;
        updates.push_back({settings, 1 + 3 * std::ssize(updates), AdamPrecision::f32, Floats(set.p), Floats(set.g),
                           Floats(set.m), Floats(set.v)});
      }
      CHECK_REJECTS(adam_step(context, std::vector{updates[1], updates[2], updates[1]}), "share memory");
      CHECK_REJECTS(adam_step(context, std::vector{updates[1], AdamTypedUpdate{.step = 0}}), "step");
      CHECK(arrays[1].same_bits(before[1]));
      adam_step(context, updates);
      for (size_t index = 0; index < sizes.size(); ++index) {
        const int64_t last = sizes[index] - 1;
        const AdamArraySet& old = before[index];
        ReferenceAdam expected{old.p[last], old.m[last], old.v[last], static_cast<int>(updates[index].step - 1)};
        expected.step(updates[index].settings, old.g[last]);
        CHECK(arrays[index].p[last] == doctest::Approx(expected.p).epsilon(2e-6));
      }
    }
  }

  TEST_CASE("statistics name the cache that holds the working set") {
    Machine machine{.cpu = detect_cpu()};
    machine.cpu.caches = {{1, 32 * kibi}, {2, mebi}, {3, 8 * mebi}};
    const Context context({.use_profile = false, .threads = 1, .machine = machine});
    for (const auto& [size, level] : {std::pair(2 * kibi, 1), {2 * kibi + 1, 2}, {512 * kibi, 3}, {mebi, 0}}) {
      AdamOptimizer optimizer(context);
      optimizer.add_tensor(optimizer.add_group({}), size);
      CHECK(optimizer.statistics().cache_level == level);
    }
  }

  TEST_CASE("advice follows the profile's measurements, and says how to get one") {
    const Context context =
        context_with({owned_adam_entry({{"n", {64}}}, {{"threads", 1}}, 64 * 28 / 10.0),
                      owned_adam_entry({{"n", {8 * kibi}}}, {{"threads", 3}}, 8 * kibi * 28 / 100.0, 0.8),
                      owned_adam_entry({{"n", {gibi}}}, {{"threads", 3}}, gibi * 28 / 25.0)});
    const auto advice_at = [&](int64_t size) {
      AdamOptimizer optimizer(context);
      optimizer.add_tensor(optimizer.add_group({}), size);
      std::vector<std::string> advice = optimizer.statistics().advice;
      CHECK(advice == require_tunable("adam").advice(context, optimizer.choice()));
      return advice;
    };
    REQUIRE(advice_at(64).size() == 3);
    CHECK_HAS(advice_at(64)[1], "n=8192 ran 10.0x as fast per element, so per-call overhead matters");
    CHECK_HAS(advice_at(64)[2], "1 of 3 threads");
    REQUIRE(advice_at(8 * kibi).size() == 1);
    CHECK_HAS(advice_at(8 * kibi)[0], "n=8192 was measured at 100 GB/s, 1.25x as fast as the default");
    CHECK_HAS(advice_at(gibi).at(0), "16 GiB fits no cache");
    CHECK_HAS(advice_at(gibi).at(1), "4.0x as fast per element, so the step is memory-bound");
    CHECK_HAS(advice_at(mebi).at(0), "`tftune tune --op adam --shape n=1Mi --attr state=owned`");
  }

  TEST_CASE("timing a trial leaves a live optimizer's state alone") {
    const Context& context = context_per_isa().back();
    Training training(context, {100});
    ReferenceAdam expected{training.arrays[0].p[99]};
    for (int step = 0; step < 2; ++step) {
      const Choice choice = training.optimizer.choice();
      require_tunable("adam").open(context, choice.problem, {})->prepare(choice.config)(5);
      training.step({0});
      expected.step(with_l2, training.arrays[0].g[99]);
    }
    CHECK(training.arrays[0].p[99] == doctest::Approx(expected.p).epsilon(1e-6));
  }
}

}  // namespace tftune::test
