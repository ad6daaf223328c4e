// Plans here use one thread each, since ThreadSanitizer cannot see libgomp's synchronisation.
#include <doctest/doctest.h>

#include <atomic>
#include <random>
#include <thread>

#include "problem/op.hpp"
#include "support/profiles.hpp"
#include "tftune/adam.hpp"
#include "tftune/binary.hpp"
#include "tftune/gemm.hpp"
#include "tftune/indexing.hpp"
#include "tftune/matmul.hpp"
#include "threads/counted_heap.hpp"

namespace tftune::test {
namespace {

constexpr int callers = 6;

Context one_thread_context() { return Context({.use_profile = false, .threads = 1}); }

/// Runs `call` in a loop on many threads, from before `meanwhile` starts until it has returned. Returns the calls made.
int64_t call_during(const std::function<void(std::mt19937&)>& call, const std::function<void()>& meanwhile) {
  std::atomic<int64_t> calls = 0;
  std::vector<std::jthread> threads(callers);
  for (int index = 0; index < callers; ++index) {
    threads[index] = std::jthread([&, index](const std::stop_token& stop) {
      std::mt19937 random(index);
      for (int made = 0; made < 200 || !stop.stop_requested(); ++made) {
        call(random);
        calls.fetch_add(1, std::memory_order_relaxed);  // Any stronger order would hide races from the sanitizer.
      }
    });
  }
  while (calls.load(std::memory_order_relaxed) < callers) std::this_thread::yield();
  meanwhile();
  threads.clear();
  return calls;
}

/// For each op, a call of its one-call form. The descriptions and the arrays are made here, once.
std::vector<std::function<void()>> one_call_forms(const Context& context) {
  const std::vector<float> in(128, 1);
  const std::vector<int64_t> indices{3, 1};
  const TensorLayout table{{8, 16}};
  const GatherDescription rows{DType::f32, DType::i64, table, {{2}}, {1}, {0}, {}, {}, {0}, 1, {1, 16}};
  const ScatterDescription sums{Combiner::add, DType::f32, DType::i64, table, {{2}}, {{2, 16}},
                                {1},           {0},        {},         {},    {0},   1};
  const DynamicSliceDescription slice{.operand = table, .slice_sizes = {2, 2}};
  const DynamicUpdateSliceDescription update{.operand = table, .update = {{2, 2}}};
  return {[=, out = in]() mutable { gather(context, rows, in, indices, out); },
          [=, out = in]() mutable { scatter(context, sums, in, indices, in, out); },
          [=, out = in]() mutable { dynamic_slice(context, slice, in, indices, out); },
          [=, out = in]() mutable { dynamic_update_slice(context, update, in, in, indices, out); },
          [=, out = in]() mutable { gemm(context, {.m = 4, .n = 4, .k = 4}, in, in, out); },
          [=, out = std::vector<float>(1),
           weights = Weights(context, std::vector<std::byte>(18), {"q1_0", 1, 128})]() mutable {
            MatmulPlan::cached(context, {weights.description(), 1}).run(weights, {in, out});
          },
          [=, out = in, description = BinaryDescription{.a = {{8, 16}}, .b = {{8, 16}, {1, 8}}}]() mutable {
            binary(context, description, in, in, out);
          },
          [=, p = in, m = in, v = in]() mutable { adam(context, {}, 1, p, in, m, v); }};
}

}  // namespace

TEST_CASE("many threads get right results while plans are evicted and cleared, and every call is counted") {
  const Context context = one_thread_context();
  std::atomic<bool> wrong = false;
  const auto add = [&](std::mt19937& random) {
    const int64_t size = 1 + random() % 24;
    std::vector<int32_t> values(size, 21);
    binary(context, {.dtype = DType::i32, .a = {{size}}, .b = {{size}}}, values, values, values);
    if (values != std::vector<int32_t>(size, 42)) wrong = true;
  };
  const int64_t calls = call_during(add, [&] {
    for (int64_t round = 0; round < 100; ++round) {
      const PlanCacheLimits limits{.entries = round % 20, .bytes = 1000 * (round % 50)};
      context.set_plan_cache_limits(limits);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const PlanCacheStatistics statistics = context.plan_cache_statistics();
      CHECK(statistics.entries <= limits.entries);
      CHECK(statistics.retained_bytes <= limits.bytes);
      if (round % 10 == 0) context.clear_plan_cache();
    }
  });
  CHECK_FALSE(wrong);
  const PlanCacheStatistics statistics = context.plan_cache_statistics();
  CHECK(statistics.hits + statistics.misses == calls);
  CHECK(statistics.clears == 10);
}

TEST_CASE("threads that miss together leave one entry for each plan") {
  const Context context = one_thread_context();
  call_during([&](std::mt19937& random) { AdamPlan::cached(context, random() % 5); }, [] {});
  CHECK(context.plan_cache_statistics().entries == 5);
  CHECK(context.plan_cache_statistics().evictions == 0);
}

TEST_CASE("once a profile is loaded no plan of the last one is served, whatever other threads were building") {
  const Context context = one_thread_context();
  const auto kc = [&] {
    return int_knob(GemmPlan::cached(context, {.m = 8, .n = 256, .k = 256}).choice().config, "kc");
  };
  const Hardware hardware = hardware_of(context.cpu());
  call_during([&](std::mt19937& random) { random() % 64 == 0 ? void(context.summary()) : void(kc()); },
              [&] {
                for (int64_t mark = 8; mark <= 256; mark += 8) {
                  CHECK(context.load_profile_text(dump(profile_json({marked_entry(gemm_problem(8), mark)}, hardware))));
                  CHECK(kc() == mark);
                }
              });
}

TEST_CASE("a one-call form that hits allocates nothing") {
  const Context context = one_thread_context();
  for (const auto& call : one_call_forms(context)) {
    const int64_t at_first = heap_use().allocations;
    call();
    const int64_t after_miss = heap_use().allocations;
    call();
    const int64_t after_hit = heap_use().allocations;
    CHECK(after_miss > at_first);
    CHECK(after_hit == after_miss);
  }
}

TEST_CASE("retained bytes are near what the heap gets back, and cached plans do not keep their context alive") {
  int64_t with_context = 0;
  {
    const Context context = one_thread_context();
    for (const auto& call : one_call_forms(context)) {
      call();
      const int64_t retained = context.plan_cache_statistics().retained_bytes;
      const int64_t before = heap_use().live_bytes;
      context.clear_plan_cache();
      CHECK(retained == doctest::Approx(before - heap_use().live_bytes).epsilon(0.25));
    }
    for (const auto& call : one_call_forms(context)) call();
    with_context = heap_use().live_bytes - context.plan_cache_statistics().retained_bytes;
  }
  CHECK(heap_use().live_bytes < with_context);
}

}  // namespace tftune::test
