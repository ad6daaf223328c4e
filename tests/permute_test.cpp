// permute on the CPU: every kernel, element size and kind of store on every ISA, at odd sizes and alignments.
#include "support/permute.hpp"

#include <cstring>
#include <numeric>
#include <thread>

#include "base/memory.hpp"
#include "base/text.hpp"
#include "support/common.hpp"

namespace tftune::test {
namespace {

constexpr std::array all_stores{"direct", "staged", "streaming"};

/// On every ISA, with each of the configs.
void check_cpu_permute(const PermuteDescription& description, const std::vector<Config>& configs,
                       std::array<int, 3> shifts = {}) {
  INFO(fmt::format("{} bytes, [{}] with strides [{}] to [{}]", description.element_bytes,
                   fmt::join(description.in.shape, ", "), fmt::join(description.in.strides, ", "),
                   fmt::join(description.axes, ", ")));
  check_permute(description, shifts, [&](Arena& arena) {
    // An input that ends where its allocation does, so that ASan sees a read past it.
    const std::vector<std::byte> in(arena.operand(1).begin(), arena.operand(1).end());
    const std::vector<std::byte> before = arena.memory;
    // The output lies as far past a cache line as the shift says, which decides what can be streamed.
    const Buffer memory(std::ssize(before));
    const std::span all(memory.as<std::byte>(), before.size());
    std::vector<std::byte> first;
    for (const Context& context : context_per_isa()) {
      for (const Config& config : configs) {
        INFO(to_string(kernel_isa(context)), " ", to_string(config));
        std::memcpy(all.data(), before.data(), all.size());
        PermutePlan(context, description, {.config = config})
            .run(shifts[1] == 0 ? HostInput(in) : HostInput(all.subspan(arena.offsets[1], arena.sizes[1])),
                 all.subspan(arena.offsets[0], arena.sizes[0]));
        std::memcpy(arena.memory.data(), all.data(), all.size());
        if (first.empty()) first = arena.memory;
        CHECK((arena.memory == first));
      }
    }
  });
}

std::vector<Config> with_each_store(const Config& config = {}) {
  std::vector<Config> configs(all_stores.size(), config);
  for (size_t index = 0; index < configs.size(); ++index) configs[index]["stores"] = all_stores[index];
  return configs;
}

Config random_permute_config(std::mt19937& random) {
  return {{"block_bytes", int64_t{64} << random() % 11},
          {"run_bytes", int64_t{1} << random() % 12},
          {"prefetch", static_cast<int64_t>(random() % 2)},
          {"threads", static_cast<int64_t>(1 + random() % 3)}};
}

}  // namespace

TEST_SUITE("permute") {
  TEST_CASE("any rank, order, strides, alignment and config") {
    std::mt19937 random(6);
    for (int index = 0; index < 240; ++index) {
      const PermuteDescription description = random_permute(random, 1 << index % 4, index % 3 == 0);
      check_cpu_permute(description, with_each_store(index % 7 == 0 ? Config{} : random_permute_config(random)),
                        {index % 7 < 3 ? 0 : index % 5, index % 11 == 0});
    }
  }

  TEST_CASE("transposes on either side of every register tile") {
    for (const int bytes : {1, 2, 4, 8}) {
      const int64_t line = 64 / bytes;
      const std::array<int64_t, 6> extents{5, line / 4 + 1, line / 2, line - 1, line, 2 * line + 1};
      for (const int64_t rows : extents) {
        for (const int64_t columns : extents) {
          check_cpu_permute({bytes, {{rows, columns}}, {1, 0}}, with_each_store(), {static_cast<int>(rows % 2)});
        }
      }
    }
  }

  TEST_CASE("images of few channels, to pixels and back") {
    for (const int bytes : {1, 2, 4, 8}) {
      for (const int64_t channels : {1, 2, 3, 4, 5}) {
        for (const int64_t pixels : {3, 64, 203}) {
          const auto configs = with_each_store({{"block_bytes", 1024}});
          check_cpu_permute({bytes, {{2, channels, pixels}}, {0, 2, 1}}, configs, {1, 0});
          check_cpu_permute({bytes, {{2, pixels, channels}}, {0, 2, 1}}, configs, {0, 1});
        }
      }
    }
  }

  TEST_CASE("rows of every length that stay together") {
    for (const int64_t row : {2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 65, 200, 1023, 1024, 1100}) {
      check_cpu_permute({1, {{5, 3, row}}, {1, 0, 2}}, with_each_store({{"prefetch", 1}, {"block_bytes", 2048}}), {3});
    }
  }

  TEST_CASE("several blocks and slabs, with tails, on a team") {
    const auto configs = with_each_store({{"block_bytes", 32768}, {"prefetch", 1}, {"threads", 3}});
    check_cpu_permute({4, {{2, 300, 7, 7}}, {0, 2, 3, 1}}, configs, {1});
    check_cpu_permute({4, {{2, 19, 19, 70}}, {0, 3, 1, 2}}, configs);
    check_cpu_permute({8, {{9, 20, 11, 7}}, {1, 2, 3, 0}}, configs);
    check_cpu_permute({2, {{3, 4, 2, 5, 3, 2, 4, 7}}, {7, 6, 5, 4, 3, 2, 1, 0}}, configs);
  }

  TEST_CASE("a broadcast input is written out in full") {
    check_cpu_permute({4, {{40, 33}, {0, 1}}, {1, 0}}, with_each_store({{"prefetch", 1}, {"block_bytes", 512}}));
    check_cpu_permute({2, {{7, 40, 33}, {33, 0, 1}}, {2, 1, 0}}, with_each_store());
    check_cpu_permute({8, {{6, 5}, {0, 0}}, {1, 0}}, with_each_store());
  }

  TEST_CASE("every pair of named layouts converts, and converts back") {
    const Context& context = context_per_isa().back();
    const std::map<char, int64_t> extents{{'N', 2}, {'C', 19}, {'H', 5}, {'W', 7}, {'B', 3}, {'S', 9}, {'F', 20}};
    for (const auto& names : {std::vector<std::string>{"NCHW", "NHWC", "CHWN"}, {"BSF", "SBF"}}) {
      for (const std::string& from : names) {
        for (const std::string& to : names) {
          TensorLayout layout;
          for (const char letter : from) layout.shape.push_back(extents.at(letter));
          std::vector<float> in(checked_elements(layout.shape, "in"));
          std::iota(in.begin(), in.end(), 0);
          std::vector<float> between(in.size());
          std::vector<float> back(in.size());
          const PermutePlan there(context, {.in = layout, .axes = permute_axes(from, to)});
          there.run(in, between);
          PermutePlan(context, {.in = {there.shape()}, .axes = permute_axes(to, from)}).run(between, back);
          for (size_t axis = 0; axis < to.size(); ++axis) CHECK(there.shape()[axis] == extents.at(to[axis]));
          CHECK((between == in) == (from == to));
          CHECK((back == in));
        }
      }
    }
    CHECK((permute_axes("nchw", "NHWC") == std::vector{0, 2, 3, 1}));
  }

  TEST_CASE("an impossible conversion is an error") {
    CHECK_REJECTS(permute_axes("NCHW", "BSF"), "cannot convert 'NCHW' to 'BSF'");
    CHECK_REJECTS(permute_axes("NCHW", "NHWW"), "once each");
    CHECK_REJECTS(permute_axes("NNHW", "NHWN"), "once each");
    const Context& context = context_per_isa().back();
    CHECK_REJECTS(PermutePlan(context, {.in = {{2, 3, 4}}, .axes = permute_axes("NCHW", "NHWC")}), "below the rank, 3");
    CHECK_REJECTS(
        context.choose({.op = "permute", .shape = {{"dims", {2, 3, 4}}}, .attributes = {{"perm", "BSF:NHW"}}}),
        "got 'BSF:NHW'");
  }

  TEST_CASE("operands and knobs are checked, and an empty tensor needs no memory") {
    const Context& context = context_per_isa().back();
    const PermuteDescription transpose{.in = {{2, 3}}, .axes = {1, 0}};
    const PermutePlan plan(context, transpose);
    std::vector<float> six(6);
    std::vector<float> five(5);
    CHECK_REJECTS(plan.run(five, six), "in must have at least 24 bytes; got 20");
    CHECK_REJECTS(plan.run(six, five), "out must have at least 24 bytes; got 20");
    CHECK_REJECTS(plan.run(six, six), "out overlaps in");
    CHECK_REJECTS(PermutePlan(context, transpose, {.config = {{"block_bytes", 0}}}), "block_bytes must be from 64");
    CHECK_REJECTS(PermutePlan(context, transpose, {.config = {{"stores", "fast"}}}), "direct, staged, streaming");
    const PermutePlan empty(context, {.in = {{0, 5}}, .axes = {1, 0}});
    empty.run(std::span<float>(), std::span<float>());
    CHECK((empty.shape() == std::vector<int64_t>{5, 0}));
  }

  TEST_CASE("the one-call form plans once for each size of element, layout and order") {
    const Context context({.use_profile = false});
    const std::vector<int16_t> in{0, 1, 2, 3, 4, 5, 6, 7};
    const auto permuted = [&](const PermuteDescription& description) {
      std::vector<int16_t> out(8);
      permute(context, description, in, out);
      return fmt::format("{}", fmt::join(out, ""));
    };
    for (int call = 0; call < 2; ++call) {
      CHECK(permuted({2, {{2, 2}}, {1, 0}}) == "02130000");
      CHECK(permuted({4, {{2, 2}}, {1, 0}}) == "01452367");
      CHECK(permuted({2, {{2, 2}, {4, 1}}, {1, 0}}) == "04150000");
      CHECK(permuted({2, {{2, 2}}, {0, 1}}) == "01230000");
    }
    CHECK(context.plan_cache_statistics().misses == 4);
    CHECK(context.plan_cache_statistics().hits == 4);
  }

  TEST_CASE("threads share one plan") {
    const PermutePlan plan(context_per_isa().back(), {.in = {{100, 130}}, .axes = {1, 0}},
                           {.config = {{"stores", "staged"}}, .threads = 1});
    std::vector<float> in(13000);
    std::iota(in.begin(), in.end(), 0);
    std::vector<std::vector<float>> outs(4, in);
    plan.run(in, outs[0]);
    {
      std::vector<std::jthread> threads;
      for (size_t index = 1; index < outs.size(); ++index) {
        threads.emplace_back([&, index] {
          for (int call = 0; call < 50; ++call) plan.run(in, outs[index]);
        });
      }
    }
    CHECK(outs[0][1] == 130);
    for (const auto& out : outs) CHECK((out == outs[0]));
  }
}

}  // namespace tftune::test
