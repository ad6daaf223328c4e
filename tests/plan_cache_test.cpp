// What one thread sees of the plan cache. tests/threads has the tests with many threads and those of its memory.
#include <set>

#include "support/common.hpp"
#include "support/profiles.hpp"
#include "tftune/adam.hpp"
#include "tftune/binary.hpp"
#include "tftune/gemm.hpp"
#include "tftune/matmul.hpp"

namespace tftune::test {
namespace {

Context caching_context(const PlanCacheLimits& limits = {}) {
  return Context({.use_profile = false, .threads = 1, .plan_cache = limits});
}

/// Whether the plan for a sum of this size was in the cache.
bool sum_hits(const Context& context, int64_t size) {
  const int64_t before = context.plan_cache_statistics().hits;
  CHECK(BinaryPlan::cached(context, {.a = {{size}}, .b = {{size}}}).shape() == std::vector{size});
  return context.plan_cache_statistics().hits > before;
}

int64_t cached_kc(const Context& context) {
  return int_knob(GemmPlan::cached(context, {.m = 8, .n = 256, .k = 256}).choice().config, "kc");
}

}  // namespace

TEST_SUITE("plan_cache") {
  TEST_CASE("each one-call form misses once, then hits, and gives the right result both times") {
    const Context context = caching_context();
    CHECK(context.plan_cache_limits().entries == 256);
    CHECK(context.plan_cache_limits().bytes == 8 * mebi);
    const std::vector<float> ones(128, 1);
    std::vector<std::byte> block(18, std::byte{0xFF});
    block[0] = std::byte{0x00};
    block[1] = std::byte{0x3C};  // A scale of 1.
    const Weights weights(context, block, {"q1_0", 1, 128});
    for (int round = 0; round < 2; ++round) {
      std::vector<float> out(1);
      gemm(context, {.m = 1, .n = 1, .k = 128}, ones, ones, out);
      CHECK(out[0] == 128);
      MatmulPlan::cached(context, {weights.description(), 1}).run(weights, {ones, out, std::span(ones).first(1)});
      CHECK(out[0] == doctest::Approx(129).epsilon(1e-3));
      binary(context, {.a = {{1}}, .b = {{1}}}, ones, ones, out);
      CHECK(out[0] == 2);
      std::vector<float> m(1);
      std::vector<float> v(1);
      adam(context, {.learning_rate = 0.5}, 1, out, std::span(ones).first(1), m, v);
      CHECK(out[0] == doctest::Approx(1.5));
      const PlanCacheStatistics statistics = context.plan_cache_statistics();
      CHECK(statistics.entries == 4);
      CHECK(statistics.misses == 4);
      CHECK(statistics.hits == 4 * round);
    }
  }

  TEST_CASE("type, dimensions, strides, attributes and options each make another plan") {
    const Context context = caching_context();
    const TensorLayout square{{4, 4}};
    const TensorLayout columns{{4, 4}, {1, 4}};
    const std::vector<std::pair<BinaryDescription, PlanOptions>> requests{
        {{.a = square, .b = square}, {}},
        {{.function = BinaryFunction::mul, .a = square, .b = square}, {}},
        {{.dtype = DType::i32, .a = square, .b = square}, {}},
        {{.a = square, .b = {{4}}}, {}},
        {{.a = {{4}}, .b = square}, {}},
        {{.a = square, .b = columns}, {}},
        {{.a = square, .b = square, .out = columns}, {}},
        {{.a = square, .b = square}, {.config = {{"block", 16}}}},
        {{.a = square, .b = square}, {.config = {{"block", 32}}}},
        {{.a = square, .b = square}, {.threads = 1}},
        {{.a = square, .b = square}, {.cache = CacheState::cold}}};
    std::set<const Choice*> plans;
    for (int round = 0; round < 2; ++round) {
      for (const auto& [description, options] : requests) {
        plans.insert(&BinaryPlan::cached(context, description, options).choice());
      }
    }
    CHECK(plans.size() == requests.size());
    CHECK(context.plan_cache_statistics().hits == std::ssize(requests));
  }

  TEST_CASE("the least recently used plan goes first, and stays valid for its holder") {
    const Context context = caching_context({.entries = 2});
    CHECK_FALSE(sum_hits(context, 1));
    const BinaryPlan held = BinaryPlan::cached(context, {.a = {{2}}, .b = {{2}}});
    CHECK(sum_hits(context, 1));
    CHECK_FALSE(sum_hits(context, 3));
    CHECK(context.plan_cache_statistics().evictions == 1);
    CHECK(sum_hits(context, 1));
    CHECK(sum_hits(context, 3));
    CHECK_FALSE(sum_hits(context, 2));
    context.clear_plan_cache();
    std::vector<float> values{1, 2};
    held.run(values, values, values);
    CHECK(values == std::vector<float>{2, 4});
    const PlanCacheStatistics statistics = context.plan_cache_statistics();
    CHECK(statistics.entries == 0);
    CHECK(statistics.retained_bytes == 0);
    CHECK(statistics.evictions == 2);
    CHECK(statistics.clears == 1);
  }

  TEST_CASE("limits change while running, and an oversized plan is used without being kept or evicting others") {
    const Context context = caching_context();
    sum_hits(context, 10);
    const int64_t each = context.plan_cache_statistics().retained_bytes;
    for (int64_t size = 11; size < 15; ++size) sum_hits(context, size);
    context.set_plan_cache_limits({.bytes = 3 * each - 1});
    CHECK(context.plan_cache_statistics().retained_bytes == 2 * each);
    CHECK(context.plan_cache_statistics().evictions == 3);
    context.set_plan_cache_limits({.bytes = each});
    const TensorLayout larger{{2, 2, 2, 2, 2, 2, 2, 2}};
    CHECK(BinaryPlan::cached(context, {.a = larger, .b = larger}).shape() == larger.shape);
    CHECK(context.plan_cache_statistics().entries == 1);
    CHECK(sum_hits(context, 14));
    for (const PlanCacheLimits off : {PlanCacheLimits{.entries = 0}, PlanCacheLimits{.bytes = 0}}) {
      context.set_plan_cache_limits(off);
      CHECK_FALSE(sum_hits(context, 14));
      CHECK_FALSE(sum_hits(context, 14));
      CHECK(context.plan_cache_statistics().retained_bytes == 0);
      context.set_plan_cache_limits({});
      CHECK_FALSE(sum_hits(context, 14));
      CHECK(sum_hits(context, 14));
    }
    CHECK_REJECTS(context.set_plan_cache_limits({.entries = -1}), "at least 0; got -1 entries");
    CHECK_REJECTS(caching_context({.bytes = -5}), "-5 bytes");
  }

  TEST_CASE("a refused description is refused each time, however long it is") {
    const Context context = caching_context();
    for (int round = 0; round < 2; ++round) {
      CHECK_REJECTS(BinaryPlan::cached(context, {.a = {{2}}, .b = {{3}}}), "broadcast");
      CHECK_REJECTS(BinaryPlan::cached(context, {.a = {std::vector<int64_t>(500, 1)}}), "500 axes");
    }
    CHECK(context.plan_cache_statistics().entries == 0);
  }

  TEST_CASE("loading a profile empties the cache, and one that cannot be read changes nothing") {
    std::vector<std::string> warnings;
    const Context context(
        {.use_profile = false, .threads = 1, .on_warning = [&](const std::string& text) { warnings.push_back(text); }});
    const GemmPlan held = GemmPlan::cached(context, {.m = 8, .n = 256, .k = 256});
    CHECK(context.load_profile_text(dump(profile_json({marked_entry(gemm_problem(8), 40)}))));
    CHECK(cached_kc(context) == 40);
    CHECK(held.choice().source == Source::built_in);
    const Folder folder;
    CHECK(context.load_profile(folder.write("p.json", dump(profile_json({marked_entry(gemm_problem(8), 48)})))));
    CHECK(cached_kc(context) == 48);
    CHECK(warnings.empty());
    CHECK_FALSE(context.load_profile(folder.write("broken.json", "{")));
    REQUIRE(warnings.size() == 1);
    CHECK_HAS(warnings[0], "broken.json");
    CHECK(cached_kc(context) == 48);
    CHECK(context.plan_cache_statistics().clears == 2);
    CHECK(context.plan_cache_statistics().hits == 1);
    CHECK_REJECTS(Context({.use_profile = false, .strict = true}).load_profile_text("{"), "the profile text");
  }

  TEST_CASE("a plan that was begun before a clear is not kept") {
    PlanCache cache({});
    const PlanKey key("toy", 1);
    const PlanCache::Found miss = cache.find(key);
    cache.clear();
    cache.keep(key, std::make_shared<int>(), 4, miss);
    CHECK(cache.statistics().entries == 0);
    cache.keep(key, std::make_shared<int>(), 4, cache.find(key));
    CHECK(cache.statistics().entries == 1);
  }
}

}  // namespace tftune::test
