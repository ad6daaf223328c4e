// Adam on a GPU, against the CPU's plan.
#include <algorithm>
#include <cmath>

#include "support/gpu.hpp"
#include "support/typed_adam.hpp"
#include "tftune/adam.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::test {
namespace {

/// Parameters, gradients, m and v, each holding every tensor end to end, so that most tensors are unaligned.
using AdamLists = std::array<std::vector<float>, 4>;

constexpr std::array<int64_t, 7> gpu_adam_sizes{4096, 5003, 0, 1, 1023, 1, 2050};
constexpr int64_t gpu_adam_total = 12174;
constexpr int gpu_adam_steps = 5;

AdamLists initial_adam_lists() {
  AdamLists lists;
  lists.fill(std::vector<float>(gpu_adam_total));
  fill_random(lists[0], 0);
  fill_random(lists[1], 1, 0.2F, 1);
  return lists;
}

AdamLists stepped_on_gpu(AdamLists lists, const AdamSettings& settings, const Config& config) {
  const std::array arrays{uploaded(lists[0]), uploaded(lists[1]), uploaded(lists[2]), uploaded(lists[3])};
  std::vector<GpuAdamTensor> tensors;
  int64_t start = 0;
  for (const int64_t size : gpu_adam_sizes) {
    const auto part = [&](int array) { return arrays[array].slice(4 * start, 4 * size); };
    tensors.push_back({part(0), part(1), part(2), part(3)});
    start += size;
  }
  const GpuAdamPlan plan(test_gpu(), tensors, {.config = config});
  run_on_gpu([&](GpuCommands& commands) {
    for (int step = 1; step <= gpu_adam_steps; ++step) plan.record(commands, settings, step);
  });
  for (int array = 0; array < 4; ++array) arrays[array].download(lists[array]);
  return lists;
}

/// The last config gets arrays that are not aligned to a pack.
AdamResult step_typed_on_gpu(std::span<const AdamTypedUpdate> updates, const AdamStepOptions& options, int config) {
  const std::array<Config, 3> configs{Config{}, Config{{"workgroup", 8}, {"items", 1}},
                                      Config{{"workgroup", 64}, {"items", 4}}};
  std::vector<std::pair<GpuBuffer, std::span<std::byte>>> copies;
  const auto on_gpu = [&](const HostOutput& array) {
    const int64_t offset = config == 2 ? 4 : 0;
    GpuBuffer buffer = GpuBuffer(test_gpu(), offset + std::ssize(array.bytes)).slice(offset, std::ssize(array.bytes));
    buffer.upload(array.bytes);
    copies.emplace_back(buffer, array.bytes);
    return buffer;
  };
  std::vector<GpuAdamTensor> tensors;
  for (const AdamTypedUpdate& one : updates)
    tensors.push_back({on_gpu(one.parameters), on_gpu(one.gradients), on_gpu(one.m), on_gpu(one.v), on_gpu(one.max_v),
                       on_gpu(one.copy)});
  std::array<float, 1> norm{};
  const GpuBuffer measured = options.max_norm > 0 ? on_gpu(norm) : GpuBuffer();
  const GpuAdamPlan plan(test_gpu(), tensors, {.config = configs.at(config)}, updates[0].precision);
  run_on_gpu(
      [&](GpuCommands& commands) { plan.record(commands, updates[0].settings, updates[0].step, options, measured); });
  for (const auto& [buffer, bytes] : copies) buffer.download(bytes);
  return {norm[0], !std::isfinite(norm[0])};
}

}  // namespace

TEST_SUITE("gpu_adam") {
  GPU_TEST_CASE("steps in one submission match the CPU, with the same bits for every config") {
    for (const bool decoupled : {false, true}) {
      const AdamSettings settings{
          .learning_rate = 0.01, .weight_decay = 0.1, .decoupled_decay = decoupled, .maximize = decoupled};
      AdamLists expected = initial_adam_lists();
      const AdamPlan on_cpu(test_gpu().context(), gpu_adam_total);
      for (int step = 1; step <= gpu_adam_steps; ++step) {
        on_cpu.run(settings, step, expected[0], expected[1], expected[2], expected[3]);
      }
      const AdamLists got = stepped_on_gpu(initial_adam_lists(), settings, {});
      int64_t wrong = 0;
      for (int array = 0; array < 4; ++array) {
        for (int64_t index = 0; index < gpu_adam_total; ++index) {
          // Values near 1, with two roundings a step.
          wrong += std::abs(got[array][index] - expected[array][index]) <= 2 * gpu_adam_steps * 0x1p-23 ? 0 : 1;
        }
      }
      CHECK(wrong == 0);
      CHECK((stepped_on_gpu(initial_adam_lists(), settings, {{"workgroup", 8}, {"items", 1}}) == got));
      CHECK((stepped_on_gpu(initial_adam_lists(), settings, {{"workgroup", 128}, {"items", 8}}) == got));
    }
  }

  GPU_TEST_CASE("every precision follows the reference, with AMSGrad and clipping too") {
    check_precisions_against_reference(step_typed_on_gpu);
  }

  GPU_TEST_CASE("the norm and the bits are the same for every config, and in bf16 follow the seed") {
    check_same_bits_for_every_config(step_typed_on_gpu);
  }

  GPU_TEST_CASE("in bf16, changes below the last place add up") { check_small_changes_add_up(step_typed_on_gpu); }

  GPU_TEST_CASE("a gradient that is not finite skips the step with max_norm, and else gives NaN") {
    check_non_finite_gradients(step_typed_on_gpu);
  }

  GPU_TEST_CASE("the copy is rounded to nearest, and a change to it is followed on request") {
    check_copies(step_typed_on_gpu);
  }

  GPU_TEST_CASE("an infinite parameter does not reach the moments without L2 decay") {
    AdamLists lists = initial_adam_lists();
    lists[0][0] = INFINITY;
    CHECK(std::isfinite(stepped_on_gpu(lists, {}, {})[2][0]));
  }

  GPU_TEST_CASE("with a tiny epsilon, steps match the CPU where second moments are denormals") {
    constexpr int size = 1000;
    std::vector<float> g(size);
    for (int index = 0; index < size; ++index) g[index] = std::pow(10.0F, index * 0.01F - 20);
    for (const AdamSettings& settings : {AdamSettings{.epsilon = 0}, AdamSettings{.beta2 = 0, .epsilon = 1e-30}}) {
      std::vector<float> p(size), m(size), v(size);
      const GpuAdamTensor tensor{uploaded(p), uploaded(g), uploaded(m), uploaded(v)};
      const GpuAdamPlan plan(test_gpu(), {&tensor, 1});
      for (int step = 1; step <= 3; ++step) {
        run_on_gpu([&](GpuCommands& commands) { plan.record(commands, settings, step); });
        AdamPlan(test_gpu().context(), size).run(settings, step, p, g, m, v);
      }
      const auto close = [](float got, float expected) { return std::abs(got / expected - 1) < 0.01; };
      CHECK(std::ranges::equal(downloaded<float>(tensor.parameters), p, close));
      CHECK(std::ranges::equal(downloaded<float>(tensor.v), v, close));
    }
  }

  GPU_TEST_CASE("bad lists and settings are refused with the cause") {
    const GpuBuffer memory(test_gpu(), 256);
    const auto at = [&](int64_t offset, int64_t bytes = 16) { return memory.slice(offset, bytes); };
    const auto plan_for = [](const std::vector<GpuAdamTensor>& tensors) { return GpuAdamPlan(test_gpu(), tensors); };
    const GpuAdamTensor good{at(0), at(16), at(32), at(48)};
    CHECK_REJECTS(plan_for({{at(0), at(16), at(32), at(48, 12)}}), "v must have 4 elements; got 3");
    CHECK_REJECTS(plan_for({good, {at(66), at(96), at(112), at(128)}}),
                  "tensor 1: adam: parameters must be whole floats");
    CHECK_REJECTS(plan_for({good, {at(60), at(96), at(112), at(128)}}), "must not overlap");
    CHECK_NOTHROW(plan_for({good, {at(64), good.gradients, at(112), at(128)}}));
    GpuCommands commands(test_gpu());
    CHECK_REJECTS(plan_for({good}).record(commands, {}, 0), "steps count from 1");
    CHECK_REJECTS(plan_for({good}).record(commands, {.beta1 = 1}, 1), "beta1");
    CHECK_REJECTS(plan_for({good}).record(commands, {}, 1, {.zero_gradients = true}), "GpuCommands::fill");
    CHECK_REJECTS(plan_for({good}).record(commands, {}, 1, {}, at(128, 4)), "needs max_norm");
    CHECK_NOTHROW(plan_for({}).record(commands, {}, 1));
    commands.run();
  }
}

}  // namespace tftune::test
