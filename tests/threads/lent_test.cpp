// Every plan on threads that a host lends. They are plain threads, so ThreadSanitizer sees how a team shares its work.
#include <doctest/doctest.h>

#include <barrier>
#include <cstring>
#include <random>
#include <thread>

#include "ops/adam/schedule.hpp"
#include "runtime/context.hpp"
#include "tftune/attention.hpp"
#include "tftune/binary.hpp"
#include "tftune/delta_net.hpp"
#include "tftune/error.hpp"
#include "tftune/gemm.hpp"
#include "tftune/indexing.hpp"
#include "tftune/matmul.hpp"
#include "tftune/permute.hpp"
#include "threads/counted_heap.hpp"

#if defined(__SANITIZE_THREAD__)
#define TFTUNE_THREAD_SANITIZER 1
#elif defined(__has_feature)
#define TFTUNE_THREAD_SANITIZER __has_feature(thread_sanitizer)
#else
#define TFTUNE_THREAD_SANITIZER 0
#endif

namespace tftune::test {
namespace {

using Floats = std::vector<float>;
using Run = std::function<void(std::span<float> out, const LentThread& thread)>;

/// With a budget of three threads, whatever the machine has.
const Context& three_threads() {
  static const Context context = [] {
    Context made({.use_profile = false});
    devices_of(made).threads = 3;
    return made;
  }();
  return context;
}

PlanOptions on_three(Config config = {}) {
  config["threads"] = 3;
  return {.config = config};
}

Floats positive_floats(int64_t count) {
  std::mt19937 random(count);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(0.1F, 1)(random);
  return values;
}

std::vector<int64_t> rows_below(int64_t rows, int64_t count) {
  std::mt19937 random(count);
  std::vector<int64_t> values(count);
  for (int64_t& value : values) value = static_cast<int64_t>(random() % rows);
  return values;
}

/// `run` updates `out`, so work that is done twice shows as surely as work that is left out.
void check_lent(int64_t scratch_bytes, int64_t out_floats, const Run& run, int barriers = 1) {
  const Floats before = positive_floats(out_floats);
  Floats expected = before;
  // ThreadSanitizer cannot see libgomp's synchronisation, so there a single lent thread stands in for OpenMP's.
  std::vector<std::byte> scratch(scratch_bytes + 1, std::byte{0xFF});
  const auto unaligned = std::span(scratch).subspan(1);
  const LentThread alone{.scratch = unaligned};
  run(expected, TFTUNE_THREAD_SANITIZER ? alone : own_threads);
  REQUIRE(expected != before);

  for (const int count : {1, 2, 3, 5}) {
    CAPTURE(count);
    Floats out = before;
    std::barrier meeting(count);
    std::atomic<int64_t> allocations = 0, waits = 0;
    std::vector<std::jthread> threads(count);
    for (int index = 0; index < count; ++index) {
      threads[index] = std::jthread([&, index] {
        const LentThread thread{index, count, unaligned, [&] {
                                  ++waits;
                                  meeting.arrive_and_wait();
                                }};
        const int64_t earlier = heap_use().allocations;
        run(out, thread);
        allocations += heap_use().allocations - earlier;
      });
    }
    threads.clear();
    CHECK(std::memcmp(out.data(), expected.data(), 4 * out.size()) == 0);
    CHECK(allocations == 0);
    CHECK(waits == (count > 1 ? barriers * count : 0));
  }

  Floats out = before;
  CHECK_THROWS_WITH_AS(run(out, {.index = 2, .count = 2}), doctest::Contains("below their count of 2"), Error);
  CHECK_THROWS_WITH_AS(run(out, {.scratch = unaligned.subspan(1)}), doctest::Contains("scratch must have"), Error);
  CHECK_THROWS_WITH_AS(run(out, {.count = 2, .scratch = unaligned}), doctest::Contains("need a barrier"), Error);
  CHECK(out == before);
}

}  // namespace

TEST_CASE("gemm runs on lent threads") {
  const GemmPlan plan(three_threads(), {.m = 37, .n = 150, .k = 41}, on_three({{"nc", 32}}));
  const Floats a = positive_floats(37L * 41), b = positive_floats(41L * 150);
  for (const float alpha : {1.0F, 0.0F}) {
    const Run run = [&](auto c, auto& thread) { plan.run(a, b, c, {.alpha = alpha, .beta = 0.5}, thread); };
    check_lent(plan.scratch_bytes(), 37L * 150, run, alpha != 0 ? 1 : 0);
  }
}

TEST_CASE("matmul runs on lent threads, with parts of k and with experts") {
  const Floats x = positive_floats(4L * 128);
  const std::vector<int32_t> routes{0, 2, 2, -1, 1, 0, 2, 1};
  for (const int64_t used : {0, 2}) {
    const WeightsDescription weights{"f16", 70, 128, used + 1};
    const Floats values = positive_floats(weights.experts * 70 * 128);
    std::vector<std::byte> data(2 * values.size());
    quantize("f16", values, data);
    const Weights w(three_threads(), data, weights);
    const MatmulPlan plan(three_threads(), {.weights = weights, .m = 4, .experts_used = used},
                          on_three({{"nc", 16}, {"k_parts", 2}}));
    check_lent(plan.scratch_bytes(), 4 * std::max<int64_t>(used, 1) * 70, [&](auto y, auto& thread) {
      plan.run(w, {x, y, {}, std::span(routes).first(4 * used)}, thread);
    });
  }
}

TEST_CASE("the gated delta rule runs on lent threads") {
  constexpr int64_t tokens = 3, heads = 5, head = 32, values = tokens * heads * head;
  const Floats v = positive_floats(values), gates = positive_floats(tokens * heads),
               state = positive_floats(heads * head * head);
  const DeltaNetPlan plan(three_threads(), {tokens, heads, heads, head}, on_three({}));
  check_lent(plan.scratch_bytes(), values + std::ssize(state), [&](auto out, auto& thread) {
    plan.run({v, v, v, gates, gates, state, out.first(values), out.subspan(values)}, thread);
  });
}

TEST_CASE("attention runs on lent threads, with few queries or many, and with parts of the keys") {
  constexpr int64_t keys = 700, heads = 6, head = 32;
  const Floats k = positive_floats(keys * 3 * head), v = positive_floats(keys * 3 * head + 1);
  for (const int64_t queries : {1, 70}) {
    const Floats q = positive_floats(queries * heads * head), mask = positive_floats(queries * keys);
    for (const int parts : {1, 3}) {
      const AttentionPlan plan(three_threads(),
                               {.queries = queries,
                                .keys = keys,
                                .heads = heads,
                                .kv_heads = 3,
                                .head = head,
                                .cache = "f32",
                                .mask = "f32"},
                               on_three({{"method", queries > 1 ? "fma" : "direct"}, {"key_parts", parts}}));
      const Run run = [&](auto y, auto& thread) { plan.run({q, k, v, y, keys, mask}, thread); };
      // Tiles first map the mask, and parts are joined at the end.
      check_lent(plan.scratch_bytes(keys), std::ssize(q), run, 1 + (queries > 1 ? 2 : 0) + (parts > 1 ? 2 : 0));
    }
  }
}

TEST_CASE("adam runs on lent threads, also if it clips the gradients") {
  constexpr int64_t n = 40'001;
  const Floats gradients = positive_floats(n);
  const PlanOptions options = on_three({{"block", 1024}});
  const AdamPlan plan(three_threads(), n, options);
  check_lent(plan.scratch_bytes(), 3 * n, [&](auto out, auto& thread) {
    plan.run({}, 1, out.first(n), gradients, out.subspan(n, n), out.last(n), thread);
  });

  const AdamSchedule schedule(three_threads(), std::array{n}, false, options);
  const Run clipped = [&](auto out, auto& thread) {
    AdamTask task{adam_floats(&out[0], gradients.data(), &out[n], &out[2 * n]), n, adam_coefficients({}, 1)};
    schedule.run({&task, 1}, {.max_norm = 1}, thread);
  };
  check_lent(schedule.scratch_bytes(round_up(n, adam_line), {.max_norm = 1}), 3 * n, clipped, 3);
}

TEST_CASE("binary runs on lent threads") {
  const BinaryPlan plan(three_threads(), {.a = {{67, 45}}, .b = {{67, 45}, {1, 67}}}, on_three({{"block", 256}}));
  const Floats b = positive_floats(67L * 45);
  check_lent(plan.scratch_bytes(), 67L * 45, [&](auto out, auto& thread) { plan.run(out, b, out, thread); });
}

TEST_CASE("permute runs on lent threads") {
  const PermutePlan plan(three_threads(), {.element_bytes = 4, .in = {{3, 131, 67}}, .axes = {0, 2, 1}},
                         on_three({{"block_bytes", 4096}, {"stores", "streaming"}}));
  const Floats in = positive_floats(3L * 131 * 67 + 1);
  check_lent(plan.scratch_bytes(), 3L * 131 * 67, [&](auto out, auto& thread) { plan.run(in, out, thread); });
}

TEST_CASE("gather and scatter run on lent threads") {
  const Floats table = positive_floats(50L * 70), updates = positive_floats(200L * 70);
  const std::vector<int64_t> rows = rows_below(50, 200);
  const GatherPlan gather(three_threads(),
                          {.operand = {{50, 70}},
                           .indices = {{200}},
                           .offset_dims = {1},
                           .collapsed_slice_dims = {0},
                           .start_index_map = {0},
                           .index_vector_dim = 1,
                           .slice_sizes = {1, 70}},
                          on_three({{"block", 1024}}));
  check_lent(gather.scratch_bytes(), 200L * 70, [&](auto out, auto& thread) { gather.run(table, rows, out, thread); });

  for (const char* split : {"rows", "columns"}) {
    const ScatterPlan scatter(three_threads(),
                              {.operand = {{50, 70}},
                               .indices = {{200}},
                               .updates = {{200, 70}},
                               .update_window_dims = {1},
                               .inserted_window_dims = {0},
                               .scatter_dims_to_operand_dims = {0},
                               .index_vector_dim = 1},
                              on_three({{"split", split}}));
    check_lent(scatter.scratch_bytes(), 50L * 70,
               [&](auto out, auto& thread) { scatter.run(out, rows, updates, out, thread); });
    const Run copying = [&](auto out, auto& thread) { scatter.run(updates, rows, updates, out, thread); };
    check_lent(scatter.scratch_bytes(), 50L * 70, copying, 3);
  }
}

TEST_CASE("the dynamic slices run on lent threads") {
  const Floats table = positive_floats(500L * 70 + 1), update = positive_floats(300L * 33);
  const std::vector<int64_t> starts{7, 5};
  const PlanOptions options = on_three({{"block", 1024}});
  const DynamicSlicePlan slice(three_threads(), {.operand = {{500, 70}}, .slice_sizes = {300, 33}}, options);
  check_lent(slice.scratch_bytes(), 300L * 33, [&](auto out, auto& thread) { slice.run(table, starts, out, thread); });

  const DynamicUpdateSlicePlan replace(three_threads(), {.operand = {{500, 70}}, .update = {{300, 33}}}, options);
  const Run run = [&](auto out, auto& thread) { replace.run(table, update, starts, out, thread); };
  check_lent(replace.scratch_bytes(), 500L * 70, run, 3);
}

}  // namespace tftune::test
