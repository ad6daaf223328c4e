#include "support/indexing.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "support/common.hpp"
#include "support/data.hpp"

namespace tftune::test {
namespace {

/// Small blocks and several threads, so that even a small case is cut up.
Config random_indexing_config(const std::string& op, std::mt19937_64& random) {
  const auto pick = [&](std::vector<Config::mapped_type> values) { return values[random() % values.size()]; };
  Config config{{"threads", pick({1, 2, 3})}, {"prefetch", pick({0, 1, 40})}, {"streams", pick({1, 3, 16})}};
  if (op == "scatter") {
    config["split"] = pick({"rows", "columns"});
  } else {
    config["block"] = pick({64, 200, 4096});
    config["stores"] = pick({"cached", "streaming"});
  }
  return config;
}

/// Returns the number of cases.
size_t check_cases_in(const std::filesystem::path& file) {
  const Json cases = read_json(file, gibi);
  std::mt19937_64 random(1);
  for (const Json& json : cases) {
    INFO(json.at("name").get<std::string>());
    const IndexingCase given = case_from(json);
    const BitsTensor expected = tensor_from(json.at("expected"));
    CHECK(reference_result(given).bits == expected.bits);
    for (const Context& context : context_per_isa()) {
      CHECK(gives(context, given, expected, Arrangement::row_major, {}, random));
      for (const Arrangement arrangement : {Arrangement::column_major, Arrangement::shuffled}) {
        CHECK(gives(context, given, expected, arrangement, random_indexing_config(given.op, random), random));
      }
    }
  }
  return cases.size();
}

GatherDescription rows_of(int64_t rows, int64_t width, int64_t count) {
  return {.operand = {{rows, width}},
          .indices = {{count}},
          .offset_dims = {1},
          .collapsed_slice_dims = {0},
          .start_index_map = {0},
          .index_vector_dim = 1,
          .slice_sizes = {1, width}};
}

ScatterDescription into_rows(int64_t rows, int64_t width, int64_t count, Combiner combiner = Combiner::add) {
  return {.combiner = combiner,
          .operand = {{rows, width}},
          .indices = {{count}},
          .updates = {{count, width}},
          .update_window_dims = {1},
          .inserted_window_dims = {0},
          .scatter_dims_to_operand_dims = {0},
          .index_vector_dim = 1};
}

template <class Plan, class Description>
std::string refusal_after(Description description,
                          const std::type_identity_t<std::function<void(Description&)>>& edit) {
  edit(description);
  return error_of([&] { Plan(context_per_isa().back(), description).choice(); });
}

}  // namespace

TEST_SUITE("indexing") {
  TEST_CASE("the fixtures pass in every arrangement, on each ISA that this CPU has") {
    CHECK(check_cases_in(std::filesystem::path(TFTUNE_FIXTURES) / "indexing.json") == 11);
  }

  TEST_CASE(
      "needs outside data: real cases of StableHLO and XLA pass in every arrangement, on each ISA that this CPU has" *
      needs(!test_data().empty())) {
    CHECK(check_cases_in(test_data() / "indexing/cases.json") == 150);
  }

  TEST_CASE("random cases have the reference's bits under any layout, config and thread count") {
    const auto& contexts = context_per_isa();
    for (const auto& [op, cases] : {std::pair<std::string, int>("gather", 400),
                                    {"scatter", 900},
                                    {"dynamic_slice", 100},
                                    {"dynamic_update_slice", 100}}) {
      for (int seed = 0; seed < cases; ++seed) {
        std::mt19937_64 random(seed);
        const IndexingCase given = random_case(op, random);
        const BitsTensor expected = reference_result(given);
        for (const int turn : {0, 1, 2}) {
          const Config config = random_indexing_config(op, random);
          const std::string label = op + " of seed " + std::to_string(seed) + " with " + to_string(config);
          INFO(label);
          CHECK(gives(contexts[(seed + turn) % contexts.size()], given, expected, static_cast<Arrangement>(turn),
                      config, random));
        }
      }
    }
  }

  TEST_CASE("single elements match the reference for every type, combiner and index type") {
    std::mt19937_64 random(3);
    for (int turn = 0; turn < 240; ++turn) {
      // The types and the values of a random case that has enough of them.
      IndexingCase given;
      while (given.indices.bits.size() < 20 || given.operand.bits.size() < 4 || given.updates.bits.size() < 20) {
        given = random_case(turn % 4 == 0 ? "gather" : "scatter", random);
      }
      for (const auto& [tensor, size] : {std::pair(&given.operand, 4), {&given.indices, 20}, {&given.updates, 20}}) {
        tensor->shape = {size};
        tensor->bits.resize(size);
      }
      given.offset_dims = given.operand_batching_dims = given.indices_batching_dims = {};
      given.collapsed_dims = given.index_map = {0};
      given.index_vector_dim = 1;
      given.slice_sizes = {1};
      const Context& context = context_per_isa()[turn % context_per_isa().size()];
      INFO(turn);
      CHECK(gives(context, given, reference_result(given), Arrangement::shuffled, {{"prefetch", turn % 5}}, random));
    }
  }

  TEST_CASE("thousands of duplicates add up in their order on any number of threads") {
    constexpr int64_t count = 9000;
    std::mt19937_64 random(2);
    for (const int64_t width : {1, 35}) {
      std::vector<int64_t> indices(count);
      std::vector<float> updates(count * width);
      std::vector<float> expected(200 * width);
      for (int64_t element = 0; element < count * width; ++element) {
        if (element % width == 0) indices[element / width] = static_cast<int64_t>(random() % (1 + random() % 200));
        updates[element] = std::ldexp(static_cast<float>(random() % 1001) - 500, static_cast<int>(random() % 30));
        expected[indices[element / width] * width + element % width] += updates[element];
      }
      for (const int threads : {1, 2, 3, 7}) {
        for (const char* split : {"rows", "columns"}) {
          std::vector<float> sums(expected.size());
          ScatterPlan(context_for(kernel_isa(context_per_isa().back()), threads), into_rows(200, width, count),
                      {.config = {{"threads", threads}, {"split", split}, {"streams", 1 + threads % 3}}})
              .run(sums, indices, updates, sums);
          CHECK(sums == expected);
        }
      }
    }
  }

  TEST_CASE("min and max give NaN for a NaN on either side, in vectors and in tails") {
    for (const Context& context : context_per_isa()) {
      for (const Combiner combiner : {Combiner::min, Combiner::max}) {
        std::vector<float> operand(23, 1);
        std::vector<float> updates(23, 1);
        for (size_t column = 0; column < 23; ++column) (column % 2 == 0 ? operand : updates)[column] = NAN;
        scatter(context, into_rows(1, 23, 1, combiner), operand, std::vector<int64_t>{0}, updates, operand);
        CHECK(std::ranges::all_of(operand, [](float value) { return std::isnan(value); }));
      }
    }
  }

  TEST_CASE("inputs may repeat their elements with a stride of 0, and the one-call forms share their plans") {
    const Context context = context_for(kernel_isa(context_per_isa().back()));
    ScatterDescription histogram = into_rows(3, 2, 5);
    histogram.updates.strides = {0, 0};
    std::vector<float> counts(6);
    std::vector<float> out(4);
    for (int round = 0; round < 2; ++round) {
      scatter(context, histogram, counts, std::vector<int64_t>{2, 0, 2, 7, 2}, std::vector<float>{1}, counts);
      gather(context, rows_of(3, 2, 2), counts, std::vector<int64_t>{9, 0}, out);
      dynamic_update_slice(context, {.operand = {{4}}, .update = {{2}, {0}}}, out, std::vector<float>{-1},
                           std::vector<int64_t>{1}, out);
      dynamic_slice(context, {.operand = {{4}}, .slice_sizes = {1}}, out, std::vector<int64_t>{2},
                    std::span(counts).subspan(2, 1));
    }
    CHECK(counts == std::vector<float>{2, 2, -1, 0, 6, 6});
    CHECK(out == std::vector<float>{6, -1, -1, 2});
    CHECK(context.plan_cache_statistics().hits == 4);
  }

  TEST_CASE("a call is keyed as the look-up of rows that it resembles") {
    const Context& context = context_per_isa().back();
    const GatherPlan plan(context, {.operand = {{100, 4, 8}},
                                    .indices = {{2, 5}},
                                    .offset_dims = {2, 3},
                                    .collapsed_slice_dims = {0},
                                    .start_index_map = {0},
                                    .index_vector_dim = 2,
                                    .slice_sizes = {1, 4, 8}});
    CHECK(plan.shape() == Extents{2, 5, 4, 8});
    CHECK(plan.choice().problem == GatherPlan(context, rows_of(100, 32, 10)).choice().problem);
    CHECK(plan.choice().problem.shape == Shape{{"rows", {100}}, {"width", {32}}, {"indices", {10}}});
    GatherDescription tokens = rows_of(100, 32, 10);
    tokens.distribution = IndexDistribution::zipf;
    CHECK(GatherPlan(context, tokens).choice().problem.attributes.at("distribution") == "zipf");
  }

  TEST_CASE("bad descriptions are refused by the attribute's name") {
    const auto gathering = [](const std::function<void(GatherDescription&)>& edit) {
      return refusal_after<GatherPlan>(rows_of(5, 4, 3), edit);
    };
    using G = GatherDescription;
    CHECK_HAS(gathering([](G& d) { d.index_dtype = DType::f32; }), "gather: index_dtype must be an integer type");
    CHECK_HAS(gathering([](G& d) { d.index_vector_dim = 2; }), "index_vector_dim must be from 0 to");
    CHECK_HAS(gathering([](G& d) { d.index_vector_dim = 0; }), "start_index_map must have an axis for each of the 3");
    CHECK_HAS(gathering([](G& d) { d.start_index_map = {-1}; }), "start_index_map must name axes of operand");
    CHECK_HAS(gathering([](G& d) { d.collapsed_slice_dims = {0, 0}; }), "collapsed_slice_dims names axis 0 twice");
    CHECK_HAS(gathering([](G& d) { d.offset_dims = {}; }), "offset_dims must have an axis for each");
    CHECK_HAS(gathering([](G& d) { d.offset_dims = {2}; }), "offset_dims must name axes of out");
    CHECK_HAS(gathering([](G& d) { d.collapsed_slice_dims = {}, d.offset_dims = {2, 1}; }), "offset_dims must ascend");
    CHECK_HAS(gathering([](G& d) { d.operand_batching_dims = {0}; }), "must not both name axis 0");
    CHECK_HAS(gathering([](G& d) { d.operand_batching_dims = {1}, d.start_indices_batching_dims = {0}; }),
              "equal extents; got the extents [4] and [3]");
    CHECK_HAS(gathering([](G& d) { d.slice_sizes = {1, 5}; }), "slice_sizes must have an extent from 0");
    CHECK_HAS(gathering([](G& d) { d.slice_sizes = {2, 4}; }), "at most 1 on the collapsed");
    CHECK_HAS(gathering([](G& d) { d.operand.shape[0] = d.slice_sizes[0] = 0; }), "no elements to fill out [3, 4]");
    CHECK_HAS(gathering([](G& d) { d.out = {{{4, 3}}}; }), "out must have the shape [3, 4]");
    CHECK_HAS(gathering([](G& d) { d.out = {{{3, 4}, {0, 1}}}; }), "overlap");
    CHECK_HAS(gathering([](G& d) { d.indices = {{max_elements}, {0}}; }), "2^48");
    using S = ScatterDescription;
    const S rows = into_rows(5, 4, 3);
    CHECK_HAS(refusal_after<ScatterPlan>(rows, [](S& d) { d.updates = {{3}}; }), "updates must have 2 axes");
    CHECK_HAS(refusal_after<ScatterPlan>(rows, [](S& d) { d.updates = {{2, 4}}; }), "must have the shape [3, 4]");
    CHECK_HAS(refusal_after<ScatterPlan>(rows, [](S& d) { d.updates = {{3, 5}}; }), "the window of updates");
    CHECK_HAS(refusal_after<ScatterPlan>(rows, [](S& d) { d.inserted_window_dims = {2}; }), "inserted_window_dims");
    const Context& context = context_per_isa().back();
    CHECK_REJECTS(DynamicSlicePlan(context, {.operand = {{3}}, .slice_sizes = {1, 1}}), "dynamic_slice: slice_sizes");
    CHECK_REJECTS(DynamicUpdateSlicePlan(context, {.operand = {{3}}, .update = {{4}}}), "update must have an extent");
    CHECK_REJECTS(parse_combiner("sum"), "add, mul, min, max, replace");
  }

  TEST_CASE("short, misaligned and overlapping memory is refused before anything is written") {
    const Context& context = context_per_isa().back();
    const GatherPlan gathering(context, rows_of(5, 4, 3));
    const ScatterPlan scattering(context, into_rows(5, 4, 3));
    std::vector<float> memory(64, 1);
    const auto part = [&](size_t first, size_t size) { return std::span(memory).subspan(first, size); };
    const std::vector<int64_t> indices(4);
    CHECK_REJECTS(gathering.run(part(0, 19), indices, part(20, 12)), "operand must have at least 80 bytes; got 76");
    CHECK_REJECTS(gathering.run(part(0, 20), std::vector<int32_t>(3), part(20, 12)), "indices must have at least 24");
    CHECK_REJECTS(gathering.run(part(0, 20), std::as_bytes(std::span(indices)).subspan(4), part(20, 12)),
                  "aligned to 8");
    CHECK_REJECTS(gathering.run(part(0, 20), indices, part(19, 12)), "out must not overlap operand");
    CHECK_REJECTS(scattering.run(part(0, 20), indices, part(40, 12), part(1, 20)), "without being the same tensor");
    CHECK_REJECTS(scattering.run(part(0, 20), indices, part(30, 12), part(20, 20)), "out must not overlap updates");
    CHECK(memory == std::vector<float>(64, 1));
  }
}

}  // namespace tftune::test
