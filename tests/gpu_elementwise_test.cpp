// binary and permute on a GPU: every strategy, function, type and layout, and sizes around the device's limits.
#include <algorithm>
#include <numeric>

#include "ops/binary/problem.hpp"
#include "ops/binary/tune/reference.hpp"
#include "ops/elementwise/kernel.hpp"
#include "runtime/context.hpp"
#include "support/elementwise.hpp"
#include "support/gpu.hpp"
#include "support/permute.hpp"
#include "tune/search/tunable.hpp"

namespace tftune::test {
namespace {

using Operands = std::array<GpuBuffer, 3>;

/// Each case compiles a pipeline, which a software device is slow at. Sanitizers slow its compiler down further and
/// do not see into shaders, so they run a part of what the other builds do.
#ifdef __SANITIZE_ADDRESS__
constexpr int one_case_in = 7;
#else
constexpr int one_case_in = 1;
#endif

bool has_large_gpu() {
  if (under_validation()) return false;
  const GpuInfo& gpu = test_gpu().info();
  return !gpu.software && gpu.max_allocation_bytes >= 15 * gibi / 4 && gpu.memory_bytes >= 20 * gibi;
}

int random_gpu_cases() { return test_gpu().info().software ? 63 / one_case_in : 150; }

void run_in_arena(Arena& arena, const std::function<void(GpuCommands&, const Operands&)>& record) {
  const GpuBuffer memory = uploaded(arena.memory);
  Operands operands;
  for (int index = 0; index < 3; ++index) operands[index] = memory.slice(arena.offsets[index], arena.sizes[index]);
  run_on_gpu([&](GpuCommands& commands) { record(commands, operands); });
  memory.download(arena.memory);
}

/// Returns the operands' memory afterwards.
std::vector<std::byte> check_on_gpu(const BinaryCase& given, const Config& config) {
  INFO(to_string(config));
  const GpuBinaryPlan plan(test_gpu(), given.description, {.config = config});
  std::vector<std::byte> memory;
  check_binary(given, [&](Arena& arena) {
    run_in_arena(arena, [&](GpuCommands& commands, const Operands& at) { plan.record(commands, at[1], at[2], at[0]); });
    memory = arena.memory;
  });
  return memory;
}

void check_gpu_permute(const PermuteDescription& description, const Config& config, std::array<int, 3> shifts = {}) {
  const GpuPermutePlan plan = GpuPermutePlan::cached(test_gpu(), description, {.config = config});
  INFO(to_string(plan.choice()));
  check_permute(description, shifts, [&](Arena& arena) {
    run_in_arena(arena, [&](GpuCommands& commands, const Operands& at) { plan.record(commands, at[1], at[0]); });
  });
}

/// Through the tuner's trial, which samples a large output and searches all of it for poison.
void check_large(Problem problem, const std::vector<Config>& configs) {
  const Tunable& tunable = require_tunable(problem.op);
  problem.device = test_gpu_name();
  problem = tunable.op().canonical(problem);
  const auto trial = tunable.open(test_gpu().context(), problem, {});
  for (const Config& config : configs) {
    INFO(to_string(problem), " ", to_string(config));
    CHECK(trial->check(config).value_or("") == "");
  }
}

std::vector<Config> each_strategy(Config config) {
  std::vector<Config> configs;
  for (const char* strategy : all_strategies) {
    config["strategy"] = strategy;
    configs.push_back(config);
  }
  return configs;
}

}  // namespace

TEST_SUITE("gpu_elementwise") {
  GPU_TEST_CASE("the one-call form goes through the plan cache, and its commands outlive the plan") {
    const Context& context = test_gpu().context();
    context.clear_plan_cache();
    const BinaryDescription square{BinaryFunction::mul, DType::i32, {{2}}, {{2}}};
    const GpuBuffer values = uploaded(std::vector{2, 3});
    BinaryPlan::cached(context, square);
    const int64_t hits = context.plan_cache_statistics().hits;
    run_on_gpu([&](GpuCommands& commands) {
      for (int round = 0; round < 2; ++round) binary(test_gpu(), commands, square, values, values, values);
      CHECK(context.plan_cache_statistics().entries == 2);
      context.clear_plan_cache();
    });
    CHECK(context.plan_cache_statistics().hits == hits + 1);
    CHECK(downloaded<int>(values) == std::vector{16, 81});
  }

  GPU_TEST_CASE("every function, type and strategy, at the edges") {
    int index = 0;
    for (const BinaryFunction function : all_functions) {
      for (const DType dtype : all_dtypes) {
        for (const Config& config : each_strategy({{"items", 1}})) {
          if (index++ % one_case_in == 0) check_on_gpu(edge_case(function, dtype), config);
        }
      }
    }
  }

  GPU_TEST_CASE("pow keeps its accuracy over the whole range") {
    for (const DType dtype : {DType::f32, DType::f64})
      check_on_gpu(power_case(dtype, test_gpu().info().software ? 30'000 : 300'000), {});
  }

  GPU_TEST_CASE("every strategy gives the same bits, also where results are rounded more than once") {
    for (const BinaryFunction function : {BinaryFunction::pow, BinaryFunction::div}) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        BinaryCase given = power_case(dtype, 4096);
        given.description.function = function;
        if (function == BinaryFunction::div) {
          // Every third base, from the second, is from 0.5 to 2 in size.
          given.value = [bases = given.value](int operand, int64_t at) { return bases(1, 3 * (2 * at + operand) + 1); };
        }
        const std::vector<std::byte> first = check_on_gpu(given, {});
        for (const Config& config : each_strategy({{"items", 1}})) CHECK((check_on_gpu(given, config) == first));
      }
    }
  }

  GPU_TEST_CASE("binary on any layout, alignment and config") {
    std::mt19937 random(2);
    for (int index = 0; index < random_gpu_cases(); ++index) {
      const BinaryCase given = random_case(random, BinaryFunction::sub, all_dtypes[index % all_dtypes.size()]);
      check_on_gpu(given, index % 7 == 0 ? Config{} : random_gpu_config(random));
    }
  }

  GPU_TEST_CASE("eight axes that do not merge") {
    std::mt19937 random(3);
    BinaryCase given = random_case(random, BinaryFunction::sub, DType::i32);
    const TensorLayout dense{{2, 3, 2, 3, 2, 3, 2, 4}};
    given.description = {BinaryFunction::sub, DType::i32, {{2, 1, 2, 1, 2, 1, 2, 1}}, dense, dense};
    given.description.b.strides = {1, -2, 6, 12, -36, 72, 216, 432};
    given.in_place_of = 0;
    for (const Config& config : each_strategy({})) check_on_gpu(given, config);
  }

  GPU_TEST_CASE("permute of every element size, on any layout, alignment and config") {
    std::mt19937 random(4);
    for (int index = 0; index < random_gpu_cases(); ++index) {
      const PermuteDescription description = random_permute(random, 1 << index % 4, index % 3 == 0);
      check_gpu_permute(description, index % 7 == 0 ? Config{} : random_gpu_config(random),
                        {index % 5 == 0, index % 11 == 0});
    }
    for (const int bytes : {1, 2, 4, 8}) {
      for (const int shift : {0, 1}) {
        check_gpu_permute({bytes, {{2, 40, 6, 14}}, {0, 2, 3, 1}}, {}, {0, shift});
        check_gpu_permute({bytes, {{3, 5, 48}}, {1, 0, 2}}, {}, {shift, 0});
      }
    }
  }

  GPU_TEST_CASE("a tensor that one dispatch cannot reach is cut into pieces") {
    std::mt19937 random(5);
    for (int index = 0; index < 10; ++index) {
      BinaryCase given = random_case(random, BinaryFunction::sub, DType::u32);
      given.description.out = given.description.a = index < 5 ? TensorLayout{{1001}} : TensorLayout{{40, 37}};
      given.description.b = index < 5 ? TensorLayout{{1001}, {-1}} : TensorLayout{{40, 37}, {1, -40}};
      given.in_place_of = 0;
      const vulkan::ElementwiseKernel kernel(
          test_gpu(), {"binary", "u32", 4, 1, BinaryShape(given.description).walk, /*piece_bytes=*/1500},
          each_strategy({{"workgroup", 16}, {"items", 1}, {"tile_width", 8}})[index % 5]);
      check_binary(given, [&](Arena& arena) {
        run_in_arena(arena, [&](GpuCommands& commands, const Operands& at) {
          kernel.record(commands, std::array{&at[0], &at[1], &at[2]}, std::array{"out", "a", "b"});
        });
      });
    }
  }

  GPU_TEST_CASE("launches on either side of 65,535 workgroups") {
    const Config least{{"workgroup", 8}, {"items", 1}, {"tile_width", 8}};
    for (const Config& config : each_strategy(least)) {
      const std::string strategy = text_knob(config, "strategy");
      const int64_t per_group = strategy == "linear" || strategy == "tiled" ? 8 : 32;
      for (const int64_t groups : {65535, 65537}) {
        check_large({.op = "binary", .shape = {{"n", {groups * per_group}}}}, {config});
      }
    }
    check_large({.op = "adam", .shape = {{"n", {65536 * 32 + 1}}}}, {{{"workgroup", 8}, {"items", 1}}});
  }

  GPU_TEST_CASE("the largest workgroup and tile run, and the next are refused") {
    const GpuInfo& gpu = test_gpu().info();
    const BinaryCase given = edge_case(BinaryFunction::add, DType::i64);
    const int64_t largest = vulkan::workgroup_up_to(gpu, 1024);
    for (const Config& config : each_strategy({{"workgroup", largest}, {"items", 1}})) check_on_gpu(given, config);
    const auto plan_with = [&](const Config& config) { GpuBinaryPlan(test_gpu(), given.description, {config}); };
    CHECK_REJECTS(plan_with({{"workgroup", 2 * largest}}), "workgroup must be a power of two from 8");
    CHECK_REJECTS(plan_with({{"items", 3}}), "items must be a power of two");
    CHECK_REJECTS(plan_with({{"tile_width", 0}}), "tile_width must be a power of two");
    CHECK_REJECTS(plan_with({{"strategy", "fast"}}), "one of linear, tiled");
    int64_t items = 1;
    while (2 * (largest * 2 * items) * 8 <= gpu.shared_memory_bytes) items *= 2;
    check_on_gpu(given, {{"strategy", "tiled"}, {"workgroup", largest}, {"items", items}});
    CHECK_REJECTS(plan_with({{"strategy", "tiled"}, {"workgroup", largest}, {"items", 2 * items}}), "shared memory");
  }

  GPU_TEST_CASE("an operand past the 128 MiB that a descriptor may cover") {
    const int64_t stride = 33 * mebi;
    const GpuBuffer far(test_gpu(), 4 * (stride + 1));
    far.slice(0, 4).upload(std::array{3});
    far.slice(4 * stride, 4).upload(std::array{4});
    const GpuBuffer out = uploaded(std::vector{10, 20});
    const GpuBinaryPlan plan(test_gpu(), {BinaryFunction::mul, DType::i32, {{2}, {stride}}, {{2}}});
    run_on_gpu([&](GpuCommands& commands) { plan.record(commands, far, out, out); });
    CHECK(downloaded<int>(out) == std::vector{30, 80});
  }

  GPU_TEST_CASE("needs a large GPU: tensors past 2^31 bytes and elements" * needs(has_large_gpu())) {
    check_large({.op = "binary", .shape = {{"n", {1'000'000'007}}}}, each_strategy({}));
    check_large({.op = "binary", .shape = {{"dims", {30'004, 31'000}}}, .attributes = {{"b", "transposed"}}},
                each_strategy({}));
    check_large({.op = "permute", .dtype = "u8", .shape = {{"dims", {3, 30'001, 40'000}}}}, {{}});
    check_large({.op = "adam", .shape = {{"n", {1'000'000'007}}}}, {{}});
  }

  GPU_TEST_CASE("empty tensors record nothing") {
    const GpuBuffer canary = uploaded(std::vector{7});
    run_on_gpu([&](GpuCommands& commands) {
      GpuBinaryPlan(test_gpu(), {.a = {{3, 0}}, .b = {{1}}}).record(commands, {}, canary, canary);
      GpuPermutePlan(test_gpu(), {.in = {{0, 5}}, .axes = {1, 0}}).record(commands, {}, canary);
    });
    CHECK(downloaded<int>(canary) == std::vector{7});
  }

  GPU_TEST_CASE("permute has a one-call form") {
    const GpuBuffer in = uploaded(std::vector{1, 2, 3, 4, 5, 6}), out(test_gpu(), 24);
    run_on_gpu([&](GpuCommands& commands) {
      permute(test_gpu(), commands, {.in = {{2, 3}}, .axes = {1, 0}}, in, out);
    });
    CHECK(downloaded<int>(out) == std::vector{1, 4, 2, 5, 3, 6});
  }

  GPU_TEST_CASE("bad operands and orders are refused with the cause") {
    const GpuBuffer memory(test_gpu(), 64);
    GpuCommands commands(test_gpu());
    const GpuPermutePlan plan(test_gpu(), {.in = {{2, 2}}, .axes = {1, 0}});
    CHECK_REJECTS(plan.record(commands, memory, memory), "out overlaps in");
    CHECK_REJECTS(plan.record(commands, memory, {}), "out must have at least 16 bytes; got 0");
    CHECK_REJECTS(plan.record(commands, memory.slice(2, 16), memory.slice(32, 16)), "in must be aligned to 4 bytes");
    CHECK_REJECTS(GpuPermutePlan(test_gpu(), {.in = {{2, 2}}, .axes = {1, 1}}), "each number below the rank, 2, once");
    CHECK_REJECTS(GpuPermutePlan(test_gpu(), {.element_bytes = 3}), "1, 2, 4 or 8; got 3");
  }

  GPU_TEST_CASE("every spelling of a permutation has the key that its plan asks for") {
    const auto typed = [](const char* dtype, const char* perm) {
      return require_op("permute").canonical({.device = test_gpu_name(),
                                              .dtype = dtype,
                                              .shape = {{"dims", {2, 3, 4, 5}}},
                                              .attributes = {{"perm", perm}}});
    };
    const Problem key = GpuPermutePlan(test_gpu(), {2, {{2, 3, 4, 5}}, {0, 2, 3, 1}}).choice().problem;
    CHECK(typed("bf16", "NCHW:NHWC") == key);
    CHECK(typed("i16", "0,2,3,1") == key);
    CHECK(typed("f16", "0231") == key);
    CHECK(GpuPermutePlan(test_gpu(), {2, {{2, 4, 5, 3}, {60, 5, 1, 20}}, {0, 1, 2, 3}}).choice().problem == key);
    for (const char* perm : {"", "021", "0233", "NCHW:NHWD", "NCHWD:NHWC", "NNHW:NHWN"}) {
      CHECK_REJECTS(typed("f32", perm), "must name each of the 4 axes");
    }
  }

  GPU_TEST_CASE("each GPU gets its own entries, and a plan falls back where its entry is not legal") {
    Machine machine{detect_cpu(), {test_gpu().info(), test_gpu().info()}};
    machine.gpus[1].index = 99;
    ++machine.gpus[1].device_id;
    const Context context({.use_profile = false, .machine = machine});
    const auto problem = [](const std::string& device, int64_t size) {
      return binary_op().canonical({.device = device, .shape = {{"n", {size}}}});
    };
    const auto entry = [&](int64_t size, const char* strategy, int64_t workgroup) {
      return Entry{
          problem("gpu", size), {{"strategy", strategy}, {"workgroup", workgroup}}, binary_op().spec().revision};
    };
    Profile profile;
    profile.sections = {{hardware_of(machine.gpus[1]), {entry(1000, "tiled", 32)}},
                        {hardware_of(machine.gpus[0]), {entry(1000, "adaptive", 32), entry(mebi, "linear", 4096)}}};
    profile_of(context).replace({profile});
    const auto choice_at = [&](int64_t size) {
      return GpuBinaryPlan(Gpu(context, test_gpu_name()), {.a = {{size}}, .b = {{size}}}).choice();
    };
    CHECK(text_knob(context.choose(problem("gpu:99", 1000)).config, "strategy") == "tiled");
    CHECK(text_knob(choice_at(1000).config, "strategy") == "adaptive");
    CHECK(choice_at(1000).source == Source::exact);
    CHECK(choice_at(1500).source == Source::built_in);
    CHECK(choice_at(mebi).source == Source::built_in);
  }

  TEST_CASE("defaults are legal on the least device that Vulkan allows") {
    const Machine machine{.gpus = {{.max_workgroup_threads = 128, .shared_memory_bytes = 16 * kibi}}};
    for (const char* dtype : {"f32", "f64"}) {
      for (const char* a : {"contiguous", "transposed"}) {
        for (const std::vector<int64_t>& dims : {std::vector<int64_t>{4096, 4096}, {2, mebi}, {mebi, 2}, {5, 5}}) {
          const Problem problem = binary_op().canonical({.device = "gpu:0",
                                                         .dtype = dtype,
                                                         .shape = {{"dims", dims}},
                                                         .attributes = {{"a", a}, {"b", "transposed"}}});
          const Config config = binary_op().default_config(machine, problem);
          CHECK(binary_op().why_illegal(machine, problem, config, config).value_or("") == "");
        }
      }
    }
  }
}

}  // namespace tftune::test
