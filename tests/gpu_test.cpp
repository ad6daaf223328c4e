// The Vulkan layer: detection, memory, barriers, submissions and clocks.
#include "support/gpu.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "base/arithmetic.hpp"
#include "tftune/binary.hpp"
#include "tftune/permute.hpp"
#include "tune/measure/trial_device.hpp"
#include "vulkan/recorder.hpp"
#include "vulkan/rounding.hpp"

namespace tftune::test {
namespace {

/// Writes down a letter for each command, and "|" for a barrier.
struct TracingList final : vulkan::CommandList {
  explicit TracingList(std::string& trace) : trace(trace) {}
  void barrier() override { trace += '|'; }
  void dispatch(VkPipeline, std::span<const std::byte>, uint32_t, uint32_t) override { trace += 'd'; }
  void copy(const VulkanBuffer&, const VulkanBuffer&) override { trace += 'c'; }
  void fill(const VulkanBuffer&, uint32_t) override { trace += 'f'; }
  bool is_open() const override { return true; }
  void submit() override {}
  void wait() override {}
  void reset() override {}
  std::optional<double> device_nanoseconds() override { return {}; }

  std::string& trace;
};

std::string trace_of(const std::function<void(GpuCommands&)>& record) {
  std::string trace;
  GpuCommands commands(
      std::make_unique<vulkan::Recorder>(test_gpu().device().shared_from_this(), std::make_unique<TracingList>(trace)));
  record(commands);
  return trace;
}

/// Made before main(), and so destroyed after the driver has shut down.
std::tuple<std::optional<Context>, GpuBuffer, std::optional<GpuCommands>> older_than_the_driver;

GpuBinaryPlan u32_plan(BinaryFunction function, int64_t size) {
  return {test_gpu(), {function, DType::u32, {{size}}, {{size}}}};
}

}  // namespace

TEST_SUITE("gpu") {
  GPU_TEST_CASE("detection describes the device") {
    const GpuInfo gpu = detect_gpus().at(test_gpu().info().index);
    CHECK(gpu.name == test_gpu().info().name);
    CHECK(gpu.software == (gpu.type == "cpu"));
    CHECK(gpu.unusable == "");
    CHECK(gpu.vendor_id != 0);
    CHECK(gpu.driver.size() > 3);
    CHECK(gpu.api_version >= "1.2");
    CHECK(gpu.max_allocation_bytes >= 128 * mebi);
    CHECK(gpu.memory_bytes >= gpu.max_allocation_bytes);
    CHECK(gpu.subgroup_size >= 4);
    CHECK(gpu.max_workgroup_threads >= 128);
    CHECK(gpu.max_workgroups >= 65535);
    CHECK(gpu.shared_memory_bytes >= 16 * kibi);
  }

  TEST_CASE("a missing loader is named") {
    const std::string message = error_of([] { vulkan::open_loader("libabsent.so.1"); }, ErrorKind::unavailable);
    CHECK_HAS(message, "no Vulkan loader");
    CHECK_HAS(message, "libabsent.so.1");
  }

  GPU_TEST_CASE("a software device runs only when named, and a made-up one never") {
    GpuInfo gpu = test_gpu().info();
    gpu.software = true;
    const auto refusal = [&](const std::string& device) {
      const Context context({.use_profile = false, .machine = Machine{detect_cpu(), {gpu}}});
      return error_of([&] { static_cast<void>(Gpu(context, device)); }, ErrorKind::unavailable);
    };
    CHECK_HAS(refusal("gpu"), "is a software device");
    CHECK_HAS(refusal("gpu:99"), "no device 'gpu:99'");
    ++gpu.device_id;
    CHECK_HAS(refusal(test_gpu_name()), "is not this machine's");
  }

  GPU_TEST_CASE("needs the validation layer: it is listening" * needs(under_validation())) {
    const GpuBuffer buffer(test_gpu(), 16);
    test_gpu().device().command_list()->fill(export_buffer(buffer.slice(1, 4)), 0);  // Unaligned, and never submitted.
    CHECK_FALSE(take_validation_messages().empty());
  }

  TEST_CASE("timestamps are masked by their valid bits and scaled by the period") {
    CHECK_FALSE(vulkan::elapsed_nanoseconds(1, 2, 0, 1).has_value());
    const uint64_t wrap = uint64_t{1} << 36;
    CHECK(vulkan::elapsed_nanoseconds(wrap - 3, 7, 36, 52.5) == 525);
    CHECK(vulkan::elapsed_nanoseconds(5 * wrap + 1, 9 * wrap + 3, 36, 1) == 2);
    CHECK(vulkan::elapsed_nanoseconds(UINT64_MAX - 3, 6, 64, 1) == 10);
    CHECK(vulkan::elapsed_nanoseconds(0, 2 * wrap, 64, 0.5) == wrap);
  }

  GPU_TEST_CASE("device time is positive and within wall time") {
    const GpuBuffer values(test_gpu(), 4 * mebi);
    GpuCommands commands(test_gpu());
    commands.fill(values, 1);
    u32_plan(BinaryFunction::add, mebi).record(commands, values, values, values);
    CHECK_REJECTS(commands.device_nanoseconds(), "not submitted");
    const double wall = wall_timer([&] { commands.run(); })(1);
    CHECK(commands.device_nanoseconds().value_or(0) > 0);
    CHECK(commands.device_nanoseconds().value_or(0) <= wall);
  }

  TEST_CASE("the tracker asks for a barrier exactly where a byte has a hazard") {
    std::mt19937 random(1);
    vulkan::HazardTracker tracker;
    std::bitset<256> read;
    std::bitset<256> written;
    int barriers = 0;
    for (int command = 0; command < 5000; ++command) {
      std::vector<vulkan::Touch> touches(1 + random() % 3);
      std::bitset<256> reads;
      std::bitset<256> writes;
      for (vulkan::Touch& touch : touches) {
        touch.begin = random() % 240;
        touch.end = touch.begin + random() % 16;
        touch.writes = random() % 6 == 0;
        for (uint64_t byte = touch.begin; byte < touch.end; ++byte) (touch.writes ? writes : reads).set(byte);
      }
      const bool hazard = ((reads | writes) & written).any() || (writes & read).any();
      REQUIRE(tracker.needs_barrier(touches) == hazard);
      barriers += hazard ? 1 : 0;
      read = hazard ? reads : read | reads;
      written = hazard ? writes : written | writes;
    }
    CHECK(barriers > 500);
  }

  GPU_TEST_CASE("plans, copies and fills get the barriers that they need and no others") {
    const GpuBuffer memory(test_gpu(), 256);
    const auto at = [&](int64_t index) { return memory.slice(16 * index, 16); };
    const GpuBinaryPlan plan = u32_plan(BinaryFunction::add, 4);
    const auto after_first = [&](int a, int b, int out) {
      return trace_of([&](GpuCommands& commands) {
        plan.record(commands, at(0), at(1), at(2));
        plan.record(commands, at(a), at(b), at(out));
      });
    };
    CHECK(after_first(0, 1, 3) == "dd");
    CHECK(after_first(2, 1, 3) == "d|d");
    CHECK(after_first(0, 2, 3) == "d|d");
    CHECK(after_first(3, 4, 1) == "d|d");
    CHECK(after_first(3, 4, 2) == "d|d");
    CHECK(trace_of([&](GpuCommands& commands) {
            commands.fill(at(0), 1);
            commands.copy(at(4), at(1));
            plan.record(commands, memory, at(1), at(2));  // Only the part of `memory` that the plan reads counts.
            commands.fill(at(3), 0);
            commands.copy(at(2), at(5));
            commands.reset();
            commands.fill(at(5), 0);
          }) == "fc|df|cf");
  }

  GPU_TEST_CASE("a long chain of dependent commands gives what running them in order gives") {
    // Each link reads what other workgroups wrote, so a missing barrier shows on a device that overlaps commands.
    const int64_t side = test_gpu().info().software ? 24 : 384;
    const TensorLayout square{{side, side}};
    const std::array functions{BinaryFunction::add, BinaryFunction::sub};
    std::mt19937 random(1);
    std::vector<std::vector<uint32_t>> expected(6, std::vector<uint32_t>(side * side));
    std::vector<GpuBuffer> buffers;
    for (std::vector<uint32_t>& values : expected) {
      std::ranges::generate(values, std::ref(random));
      buffers.push_back(uploaded(values));
    }
    const GpuPermutePlan transpose(test_gpu(), {.in = square, .axes = {1, 0}});
    const BinaryPlan cpu_transpose(test_gpu().context(), {functions[0], DType::u32, {square.shape, {1, side}}, {}});
    GpuCommands commands(test_gpu());
    std::array<size_t, 6> order{0, 1, 2, 3, 4, 5};
    for (int link = 1; link <= 2000; ++link) {
      std::ranges::shuffle(order, random);
      const size_t a = order[0];
      const size_t b = order[1];
      if (link % 100 == 0) {
        commands.copy(buffers[a], buffers[b]);
        expected[b] = expected[a];
      } else if (link % 100 == 50) {
        transpose.record(commands, buffers[a], buffers[b]);
        cpu_transpose.run(expected[a], std::array{0U}, expected[b]);
      } else {
        // In place, which loses nothing: an error anywhere reaches the end.
        const BinaryDescription reversed{functions[link % 2], DType::u32, square, {square.shape, {-1, side}}};
        GpuBinaryPlan(test_gpu(), reversed).record(commands, buffers[a], buffers[b], buffers[a]);
        BinaryPlan(test_gpu().context(), reversed).run(expected[a], expected[b], expected[a]);
      }
    }
    commands.run();
    for (size_t index = 0; index < buffers.size(); ++index)
      CHECK((downloaded<uint32_t>(buffers[index]) == expected[index]));
    CHECK(std::ranges::count(expected[0], 0) < 10);
  }

  GPU_TEST_CASE("lists run in the order of submission, again and again, and keep their buffers") {
    const GpuBuffer total = uploaded(std::vector<uint32_t>(1000, 1));
    GpuCommands add_three(test_gpu());
    GpuCommands twice(test_gpu());
    u32_plan(BinaryFunction::add, 1000).record(add_three, total, uploaded(std::vector<uint32_t>(1000, 3)), total);
    u32_plan(BinaryFunction::add, 1000).record(twice, total, total, total);
    for (int round = 0; round < 3; ++round) {
      add_three.submit();
      twice.submit();
    }
    CHECK(downloaded<uint32_t>(total) == std::vector<uint32_t>(1000, 50));
    CHECK_REJECTS(twice.fill(total, 0), "reset() them");
    twice.reset();
    twice.fill(total, 9);
    twice.submit();
    CHECK(downloaded<uint32_t>(total).back() == 9);
  }

  GPU_TEST_CASE("transfers cross the staging buffer's size at any offset") {
    std::vector<uint32_t> values(4 * mebi + 3);
    std::iota(values.begin(), values.end(), 0);
    const GpuBuffer whole(test_gpu(), 4 * values.size() + 2);
    whole.slice(0, 1).upload(std::array<uint8_t, 1>{7});
    whole.slice(1, 4 * values.size()).upload(values);
    CHECK((downloaded<uint32_t>(whole.slice(1, 4 * values.size())) == values));
    CHECK(downloaded<uint8_t>(whole.slice(0, 1)).front() == 7);
    CHECK(downloaded<uint8_t>(GpuBuffer(test_gpu(), 0)).empty());
  }

  GPU_TEST_CASE("threads share a device and a plan") {
    const GpuBinaryPlan plan = u32_plan(BinaryFunction::mul, 99);
    std::array<std::vector<uint32_t>, 4> results;
    std::vector<std::jthread> threads;
    for (uint32_t index = 0; index < results.size(); ++index) {
      threads.emplace_back([&, index] {
        const GpuBuffer values = uploaded(std::vector<uint32_t>(100, index)).slice(index % 2 * 4, 396);
        run_on_gpu([&](GpuCommands& commands) { plan.record(commands, values, values, values); });
        results[index] = downloaded<uint32_t>(values);
      });
    }
    threads.clear();
    for (uint32_t index = 0; index < results.size(); ++index) CHECK(results[index] == std::vector(99, index * index));
  }

  GPU_TEST_CASE("a context opens a device once, and a pipeline is made once") {
    vulkan::Device& device = Gpu(test_gpu().context(), test_gpu_name()).device();
    CHECK(&device == &test_gpu().device());
    CHECK((device.pipeline("trial_copy", {32, 1}) == device.pipeline("trial_copy", {32, 1})));
    CHECK((device.pipeline("trial_copy", {32, 1}) != device.pipeline("trial_copy", {32, 2})));
  }

  GPU_TEST_CASE("a buffer outlives its context and serves no other, and the device then goes without a leak") {
    const GpuBuffer foreign = [] {
      const Gpu gpu(Context({.use_profile = false}), test_gpu_name());
      GpuBuffer values = uploaded(std::vector{5}, gpu);
      GpuCommands commands(gpu);
      GpuBinaryPlan(gpu, {BinaryFunction::mul, DType::i32}).record(commands, values, values, values);
      commands.submit();
      return values;
    }();
    CHECK(downloaded<int>(foreign) == std::vector{25});
    GpuCommands commands(test_gpu());
    CHECK_REJECTS(commands.fill(foreign, 0), "different devices or contexts");
  }

  GPU_TEST_CASE("statics that are older than their device let the process exit cleanly") {
    // The suite's exit status is the rest of this test.
    auto& [context, buffer, commands] = older_than_the_driver;
    const Gpu gpu(context.emplace(ContextOptions{.use_profile = false}), test_gpu_name());
    buffer = GpuBuffer(gpu, 4);
    commands.emplace(gpu).fill(buffer, 7);
    commands->run();
    CHECK(downloaded<int>(buffer) == std::vector{7});
  }

  GPU_TEST_CASE("a forked child is refused every use of the device, and may destroy what it inherited") {
    std::optional<Gpu> gpu(std::in_place, Context({.use_profile = false}), test_gpu_name());
    GpuBuffer values = uploaded(std::vector{5}, *gpu);
    std::optional<GpuBinaryPlan> plan(GpuBinaryPlan(*gpu, {BinaryFunction::mul, DType::i32}));
    std::optional<GpuCommands> pending(*gpu);
    std::optional<GpuCommands> open(*gpu);
    plan->record(*pending, values, values, values);
    pending->submit();
    const std::vector<std::function<void()>> uses{
        [] { detect_gpus(); },
        [] { static_cast<void>(Gpu(Context({.use_profile = false}), test_gpu_name())); },
        [&] { static_cast<void>(Gpu(gpu->context(), test_gpu_name())); },
        [&] { static_cast<void>(GpuBuffer(*gpu, 4)); },
        [&] { static_cast<void>(GpuCommands(*gpu)); },
        [&] {
          static_cast<void>(GpuBinaryPlan(*gpu, {BinaryFunction::add, DType::i32}));
        },
        [&] { import_buffer(*gpu, export_buffer(values)); },
        [&] { downloaded<int>(values); },
        [&] { plan->record(*open, values, values, values); },
        [&] { open->fill(values, 0); },
        [&] { open->submit(); },
        [&] { pending->wait(); }};
    const pid_t pid = fork();
    if (pid == 0) {
      alarm(60);
      size_t refused = 0;
      for (const auto& use : uses) {
        try {
          use();
        } catch (const Error& error) {
          refused += error.kind() == ErrorKind::unavailable && std::strstr(error.what(), "forked") != nullptr ? 1 : 0;
        }
      }
      pending.reset();
      open.reset();
      plan.reset();
      values = {};
      gpu.reset();
      _exit(refused == uses.size() ? 0 : 1);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    CHECK(status == 0);
    CHECK(downloaded<int>(values) == std::vector{25});
  }

  TEST_CASE("a rounding mode is declared in its place in a module, and only where the device has it") {
    // The header, OpCapability Shader, OpEntryPoint for function 9, and OpNop.
    const std::vector<uint32_t> module{0x07230203, 0x10500, 0, 10, 0, 0x20011, 1, 0x4000f, 5, 9, 0, 0x10000};
    CHECK(vulkan::rounding_to_nearest(module, {}) == module);
    std::vector<uint32_t> expected = module;
    expected.insert(expected.end() - 1, {0x40010, 9, 4462, 64, 0x40010, 9, 4462, 32});
    expected.insert(expected.begin() + 5, {0x20011, 4467});
    CHECK(vulkan::rounding_to_nearest(module, std::array{32U, 64U}) == expected);
  }

  GPU_TEST_CASE("needs the validation layer: it sees shaders that declare their rounding" * needs(under_validation())) {
    CHECK(test_gpu().device().rounds_to_nearest(32));
    CHECK(test_gpu().device().rounds_to_nearest(64));
    const GpuBuffer sums = uploaded(std::vector{1.0F, 1.0F});
    run_on_gpu([&](GpuCommands& commands) {
      binary(test_gpu(), commands, {.a = {{2}}, .b = {{2}}}, sums, uploaded(std::vector{0x1p-24F, 0x3p-24F}), sums);
    });
    CHECK(downloaded<float>(sums) == std::vector{1.0F, 1 + 0x1p-22F});
  }

  GPU_TEST_CASE("bad sizes and ranges are refused with the cause") {
    const Gpu& gpu = test_gpu();
    for (const int64_t bytes : {gpu.info().max_allocation_bytes + 1, INT64_MAX}) {
      CHECK_HAS(error_of([&] { static_cast<void>(GpuBuffer(gpu, bytes)); }, ErrorKind::out_of_memory),
                "past its largest allocation");
    }
    CHECK_REJECTS(GpuBuffer(gpu, -1), "at least 0");
    const GpuBuffer buffer(gpu, 16);
    CHECK_REJECTS(buffer.slice(8, 9), "do not lie within a buffer of 16");
    CHECK_REJECTS(buffer.slice(INT64_MAX, 1), "do not lie within");
    CHECK_REJECTS(buffer.slice(-1, 1), "do not lie within");
    CHECK_REJECTS(buffer.upload(std::vector{1}), "the buffer has 16 bytes and the host's array 4");
    GpuCommands commands(gpu);
    CHECK_REJECTS(commands.copy(buffer, buffer.slice(0, 8)), "sizes differ");
    CHECK_REJECTS(commands.copy(buffer.slice(0, 8), buffer.slice(7, 8)), "must not overlap");
    CHECK_REJECTS(commands.fill(buffer.slice(2, 4), 0), "multiples of 4");
  }

  GPU_TEST_CASE("the tuner finds an element that was not written, whatever its size") {
    vulkan::TrialDevice device(test_gpu().context(), {.device = test_gpu_name()});
    for (const int bytes : {1, 2, 4, 8}) {
      std::vector<uint8_t> memory(1024 * bytes, 0xff);
      for (int element = 0; element < 1001; ++element) memory[element * bytes + element % bytes] = 0xfe;
      CHECK(device.find_poison(uploaded(memory), bytes, 1001).empty());
      for (const int element : {37, 1000}) memory[element * bytes + element % bytes] = 0xff;
      CHECK(device.find_poison(uploaded(memory), bytes, 1001) == std::vector<int64_t>{37, 1000});
    }
  }
}

}  // namespace tftune::test
