// The layout op's advice, conversions between layouts, and the planning of networks. every_op checks the kernels.
#include "tftune/layout.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "support/common.hpp"
#include "support/problems.hpp"
#include "support/profiles.hpp"
#include "tune/layout/planner.hpp"
#include "tune/layout/reference.hpp"

namespace tftune::test {
namespace {

#ifdef TFTUNE_ONEDNN
constexpr bool has_onednn = true;
#else
constexpr bool has_onednn = false;
#endif

const LayerDescription conv_3x3{.dims = {4, 64, 28, 28}, .kernel = 3};

/// Its CPU has no matrix units, whatever this one has.
ContextOptions without_matrix_units() {
  Machine machine{detect_cpu()};
  std::erase(machine.cpu.isa, "amx_tile");
  return {.use_profile = false, .machine = machine};
}

/// With an entry for conv_3x3 in which the blocked layout is twice as fast as the default. As given, that is NCHW, as
/// in release 0.1.0. In `speeds`, "blocked" stands for this CPU's blocked layout.
Context context_with_layout_entry(const std::map<std::string, double>& speeds = {
                                      {"NCHW", 1}, {"NHWC", 1.75}, {"blocked", 1.9}}) {
  ContextOptions options = without_matrix_units();
  const std::string blocked = blocked_layout(options.machine->cpu);
  Entry entry{.problem = layout_op().canonical(layer_problem(conv_3x3)),
              .config = {{"layout", blocked}},
              .revision = 1,
              .evidence = {500, 1000, {0.5, 0.45, 0.55}}};
  entry.evidence.kernels = "oneDNN 3.1.1";
  for (const auto& [name, speed] : speeds) entry.evidence.speeds[name == "blocked" ? blocked : name] = speed;
  options.use_profile = true;
  options.threads = 1;
  options.profile_text = dump(profile_json({entry}, hardware_of(options.machine->cpu)));
  return Context(options);
}

Network network_of(const std::string& ops, const std::string& rest = R"("dims": [2, 16, 6, 6])") {
  return parse_network(parse_json("{" + rest + R"(, "ops": [)" + ops + "]}"));
}

ChainCosts random_chain_costs(std::mt19937& random, size_t layers) {
  const std::array<std::string, 4> names{"A", "B", "C", ""};
  ChainCosts costs;
  costs.layers.resize(layers);
  costs.conversions.resize(layers + 1);
  for (auto& layer : costs.layers) {
    for (int added = 0; added < 3; ++added) layer[names[random() % 3]] = 1 + random() % 50;
  }
  for (auto& conversions : costs.conversions) {
    for (const std::string& from : names) {
      for (const std::string& to : names) {
        if (from != to) conversions[{from, to}] = random() % 30;
      }
    }
  }
  return costs;
}

double least_total(const ChainCosts& costs, const std::vector<std::string>& begun = {}) {
  if (begun.size() == costs.layers.size()) return costs.total(begun);
  double least = INFINITY;
  for (const auto& named : costs.layers[begun.size()]) {
    std::vector<std::string> longer = begun;
    longer.push_back(named.first);
    least = std::min(least, least_total(costs, longer));
  }
  return least;
}

}  // namespace

TEST_SUITE("layout") {
  TEST_CASE("on a GPU the rule answers, and says that it is one") {
    using enum LayerKind;
    ContextOptions options = without_matrix_units();
    options.machine->gpus = {{.index = 0, .matrix_units = false}, {.index = 1, .matrix_units = true}};
    const Context context(options);
    const std::vector<int64_t> image{2, 8, 9, 9};
    const std::vector<int64_t> sequence{2, 5, 8};
    const std::vector<std::tuple<LayerDescription, std::string, std::string>> cases{
        {{.dims = image}, "NCHW", "NHWC"},
        {{.dims = image, .stride = 2}, "NCHW", "NHWC"},
        {{.dims = image, .kernel = 3}, "NCHW", "NHWC"},
        {{.dims = image, .kernel = 3, .stride = 2}, "NHWC", "NHWC"},
        {{.op = pooling, .dims = image, .kernel = 3, .stride = 2}, "NCHW", "NHWC"},
        {{.op = batch_norm, .dims = image}, "NCHW", "NCHW"},
        {{.op = elementwise, .dims = image}, "NCHW", "NCHW"},
        {{.op = attention, .dims = sequence, .heads = 2}, "BSF", "BSF"},
        {{.op = matmul, .dims = sequence, .transpose_a = true}, "BSF", "BSF"},
        {{.op = layer_norm, .dims = sequence}, "BSF", "BSF"}};
    for (const auto& [layer, without_units, with_units] : cases) {
      const LayoutChoice choice = choose_layout(context, layer, {.device = "gpu:0"});
      CHECK(choice.layout == without_units);
      CHECK(choice.source == Source::built_in);
      CHECK(choice.speeds.empty());
      CHECK_HAS(choice.reason, "a rule of thumb for a device without matrix units");
      CHECK(choose_layout(context, layer, {.device = "gpu:1"}).layout == with_units);
    }
  }

  TEST_CASE("without an entry a CPU gets what was measured, and a plain layout if it asks for one") {
    using enum LayerKind;
    const Context& context = context_per_isa().back();
    const std::string blocked = has_extension(context.cpu(), "avx2") ? blocked_layout(context.cpu()) : "NHWC";
    const std::vector<int64_t> image{2, 32, 9, 9};
    const std::vector<std::tuple<LayerDescription, std::string, std::string>> cases{
        {{.dims = image}, "NHWC", "NHWC"},
        {{.dims = {2, 3, 9, 9}, .outputs = 32, .kernel = 3}, "NHWC", "NHWC"},
        {{.op = pooling, .dims = image, .kernel = 3, .stride = 2}, blocked, "NHWC"},
        {{.op = batch_norm, .dims = image}, blocked, "NHWC"},
        {{.op = batch_norm, .dims = {2, 20, 9, 9}}, "NHWC", "NHWC"},
        {{.op = batch_norm, .dims = {2, 3, 9, 9}}, "NCHW", "NCHW"},
        {{.op = elementwise, .dims = image}, "NCHW", "NCHW"},
        {{.op = layer_norm, .dims = {2, 5, 32}}, "BSF", "BSF"}};
    for (const auto& [layer, fastest, plain] : cases) {
      const LayoutChoice choice = choose_layout(context, layer);
      CHECK(choice.layout == fastest);
      CHECK(choice.source == Source::built_in);
      CHECK(choice.speeds.empty());
      CHECK_HAS(choice.reason, "the default for CPUs");
      CHECK(choose_layout(context, layer, {.allow_blocked = false}).layout == plain);
      CHECK(text_knob(context.choose(layer_problem(layer)).config, "layout") == fastest);
    }
  }

  TEST_CASE("speeds are over the rule's layout, whichever default an entry was tuned against") {
    using Speeds = std::map<std::string, double>;
    const std::string blocked = blocked_layout(detect_cpu());
    const auto choose = [](const Speeds& stored, bool allow_blocked) {
      return choose_layout(context_with_layout_entry(stored), conv_3x3, {.allow_blocked = allow_blocked});
    };
    CHECK((choose({{"NCHW", 0.5}, {"NHWC", 1}, {"blocked", 1.9}}, true).speeds ==
           Speeds{{"NCHW", 1}, {"NHWC", 2}, {blocked, 4}}));
    CHECK((choose({}, true).speeds == Speeds{{"NCHW", 1}, {blocked, 2}}));
    // If the ranking was cut short, the rule's layout was not timed, and perhaps no plain one was.
    CHECK(choose({{"NHWC", 1}}, true).layout == blocked);
    CHECK(choose({{"NHWC", 1}}, true).speeds.empty());
    CHECK(choose({{"blocked", 1}}, false).layout == "NHWC");
  }

  TEST_CASE("an entry gives the layout, the measured speeds and whose kernels they are") {
    const Context context = context_with_layout_entry();
    const std::string blocked = blocked_layout(context.cpu());
    const LayoutChoice exact = choose_layout(context, conv_3x3);
    CHECK(exact.layout == blocked);
    CHECK(exact.source == Source::exact);
    CHECK(exact.kernels == "oneDNN 3.1.1");
    CHECK((exact.speeds == std::map<std::string, double>{{"NCHW", 1}, {"NHWC", 1.75}, {blocked, 2}}));

    const LayoutChoice plain = choose_layout(context, conv_3x3, {.allow_blocked = false});
    CHECK(plain.layout == "NHWC");
    CHECK(plain.speeds.size() == 2);

    CHECK(choose_layout(context, {.dims = {8, 128, 14, 14}, .kernel = 3}).source == Source::built_in);
    CHECK(choose_layout(context, {.dims = {4, 64, 28, 28}}).source == Source::built_in);
    CHECK(choose_layout(context, {.dims = {4, 64, 28, 28}, .kernel = 3, .stride = 2}).source == Source::built_in);
    CHECK(choose_layout(context, {.op = LayerKind::pooling, .dims = {4, 64, 28, 28}, .kernel = 3}).speeds.empty());
  }

  TEST_CASE("a canonical problem stays as it is, and keeps only its own op's settings") {
    for (const Problem& given : small_problems("layout", "cpu")) {
      const Problem problem = layout_op().canonical(given);
      CHECK(layout_op().canonical(problem) == problem);
      CHECK(layout_op().canonical(layer_problem(layer_of(problem))) == problem);
    }
    const Problem norm = layout_op().canonical(layer_problem({.op = LayerKind::layer_norm, .dims = {2, 3, 4}}));
    CHECK(norm.attributes.size() == 1);
    CHECK(norm.shape.size() == 1);
  }

  TEST_CASE("an impossible layer is refused") {
    using enum LayerKind;
    const auto choose = [](const LayerDescription& layer) { return choose_layout(context_per_isa().back(), layer); };
    CHECK_REJECTS(choose({.dims = {2, 3, 4}}), "the dims of conv2d are N, C, H, W; got 3");
    CHECK_REJECTS(choose({.op = attention, .dims = {2, 3, 4, 5}}), "B, S, F; got 4");
    CHECK_REJECTS(choose({.op = attention, .dims = {2, 3, 10}, .heads = 4}), "4 heads must divide the 10 features");
    CHECK_REJECTS(choose({.dims = {2, 6, 4, 4}, .outputs = 8, .groups = 3}), "3 groups must divide");
    CHECK_REJECTS(choose({.dims = {2, 6, 4, 4}, .kernel = 5, .padded = false}), "does not fit an image of 4x4");
    CHECK_REJECTS(choose({.dims = {2, 6, 4, 4}, .stride = 0}), "stride must be at least 1");
    CHECK_REJECTS(choose({.dims = {2, 6, 4, 4}, .outputs = int64_t{1} << 47}), "too large");
    CHECK_REJECTS(choose({.op = batch_norm, .dims = {2, 6, 4, 4}, .kernel = 3}), "batch_norm has no 'kernel'");
    CHECK_REJECTS(choose({.dims = {2, 6, 4, 4}, .transpose_b = true}), "conv2d has no 'transpose'");
    CHECK_REJECTS(choose({.op = pooling, .dims = {2, 6, 4, 4}, .function = "relu"}), "one of max, mean; got 'relu'");
    CHECK_REJECTS(parse_layer_kind("lstm"), "conv2d, matmul");
  }

  TEST_CASE("a conversion between any two layouts puts every element in its place") {
    const std::vector<std::pair<std::vector<int64_t>, std::vector<std::string>>> families{
        {{2, 32, 3, 5}, {"NCHW", "NHWC", "CHWN", "nChw8c", "nChw16c"}}, {{3, 4, 5}, {"BSF", "SBF"}}};
    for (const auto& family : families) {
      const std::vector<int64_t>& dims = family.first;
      const auto numbered = [&](const std::string& layout) {
        std::vector<int32_t> values(checked_elements(dims, "dims"));
        for (int32_t index = 0; index < std::ssize(values); ++index)
          values[place_in_layout(layout, dims, index)] = index;
        return values;
      };
      for (const std::string& from : family.second) {
        for (const std::string& to : family.second) {
          INFO(from, " to ", to);
          std::vector<int32_t> out(checked_elements(dims, "dims"), -1);
          PermutePlan(context_per_isa().back(), layout_conversion(dims, from, to)).run(numbered(from), out);
          CHECK((out == numbered(to)));
        }
      }
    }
    CHECK_REJECTS(layout_conversion({2, 3, 4, 5}, "NCHW", "SBF"), "a tensor of 4 axes lies as one of NCHW");
    CHECK_REJECTS(layout_conversion({2, 24, 4, 5}, "nchw", "nchw16c"), "a multiple of 16 channels; got 24");
    CHECK_REJECTS(layout_conversion({2, 3}, "BSF", "SBF"), "got 2 extents");
  }

  TEST_CASE("the reference catches a kernel that skips its tail or takes the wrong layout") {
    const LayerDescription layer = layer_of(
        layout_op().canonical(layer_problem({.op = LayerKind::elementwise, .dims = {2, 3, 4, 5}, .function = "bias"})));
    const LayerCall nchw = make_layer(context_per_isa().back(), layer, "NCHW", 1);
    const std::vector<float> in(120, 1);
    std::vector<float> out(120);
    const auto fault = [&](const char* layout, const LayerCall& call) {
      return check_layer(layer, layout, call, in.data(), out.data()).value_or("");
    };
    CHECK(fault("NCHW", nchw) == "");
    CHECK_HAS(fault("NHWC", nchw), ", not ");
    CHECK(fault("NCHW", [](const float* from, float* to) { std::copy_n(from, 119, to); }) ==
          "element 119 was not written");
  }

  TEST_CASE("a layout without a real kernel is never timed") {
    const LayerDescription layer = layer_of(layout_op().canonical(layer_problem(conv_3x3)));
    const Context& context = context_per_isa().back();
    CHECK(std::ranges::count(timeable_layouts(context.cpu(), layer), "CHWN") == 0);
    const std::string message = error_of([&] { make_layer(context, layer, "CHWN", 1); }, ErrorKind::unavailable);
    CHECK_HAS(message, has_onednn ? "only a reference kernel" : "built without it");
  }

  TEST_CASE("needs oneDNN: the problems that the tests run have every kind of layer" * needs(has_onednn)) {
    std::set<LayerKind> tested;
    for (const Problem& problem : small_problems("layout", "cpu")) {
      tested.insert(parse_layer_kind(problem.attributes.at("op")));
    }
    CHECK(tested.size() == 7);
  }

  TEST_CASE("the plan is the cheapest of all assignments, conversions counted") {
    const ChainCosts worth_it{{{{"A", 1}, {"B", 9}}, {{"A", 9}, {"B", 1}}}, {{}, {{{"A", "B"}, 7}}, {}}};
    CHECK((worth_it.cheapest() == std::vector<std::string>{"A", "B"}));
    CHECK(worth_it.total({"A", "B"}) == 9);
    ChainCosts not_worth_it = worth_it;
    not_worth_it.conversions.back()[{"B", ""}] = 2;
    CHECK((not_worth_it.cheapest() == std::vector<std::string>{"A", "A"}));

    std::mt19937 random(9);
    for (size_t index = 0; index < 100; ++index) {
      const ChainCosts costs = random_chain_costs(random, 1 + index % 5);
      CHECK(costs.total(costs.cheapest()) == least_total(costs));
    }
  }

  TEST_CASE("a network's extents follow from op to op") {
    const Network cnn = network_of(R"({"op": "Conv2D", "outputs": 8, "kernel": 3, "stride": 2},
                                      {"op": "pooling", "kernel": 3, "pad": "None", "function": "Mean"})",
                                   R"("dims": [2, 3, 9, 13], "input_layout": "nhwc")");
    CHECK(cnn.input_layout == "NHWC");
    CHECK((layer_of(cnn.ops[1].problem).dims == std::vector<int64_t>{2, 8, 5, 7}));
    CHECK((output_dims(layer_of(cnn.ops[1].problem)) == std::vector<int64_t>{2, 8, 3, 5}));
    const Network block =
        network_of(R"({"op": "attention", "heads": 2}, {"op": "matmul", "transpose": "a"})", R"("dims": [2, 5, 24])");
    CHECK(block.input_layout == "BSF");
    CHECK((output_dims(layer_of(block.ops[1].problem)) == std::vector<int64_t>{2, 8, 5}));
  }

  TEST_CASE("a fault in a network is named with its place") {
    CHECK_REJECTS(network_of(""), "from 1 to 1000 ops; got 0");
    CHECK_REJECTS(network_of("7"), "op 1: must be an object");
    CHECK_REJECTS(network_of(R"({"op": "batch_norm"}, {"op": "conv2d", "kernal": 3})"), "op 2: unknown key 'kernal'");
    CHECK_REJECTS(network_of(R"({"op": "conv2d", "kernel": "3"})"), "'kernel' must be a whole number");
    CHECK_REJECTS(network_of(R"({"op": "layer_norm"})"), "the dims of layer_norm are B, S, F");
    CHECK_REJECTS(network_of(R"({"op": "attention"})", R"("dims": [2, 5, 8])"), "a multiple of 3 features; got 8");
    CHECK_REJECTS(network_of(R"({"op": "conv2d"})", R"("dims": [])"), "got 0 extents");
    CHECK_REJECTS(network_of(R"({"op": "conv2d"})", R"("dims": [1, 3, 4, 4], "output_layout": "BSF")"),
                  "output_layout: a tensor of 4 axes");
  }

  TEST_CASE("chains convert at their ends as the network asks, and all give one result") {
    const std::string ops = R"({"op": "elementwise", "function": "bias"}, {"op": "elementwise", "function": "add"})";
    const NetworkPlan plan = plan_network(
        context_per_isa().back(),
        network_of(ops, R"("dims": [2, 16, 6, 5], "input_layout": "NHWC", "output_layout": "CHWN")"), 0.01);
    CHECK(plan.faults.empty());
    REQUIRE(plan.chains.size() == 5);
    std::map<std::string, size_t> conversions;
    for (const TimedChain& chain : plan.chains) {
      conversions[chain.name] = chain.conversions.size();
      CHECK(chain.measured_ns > 0);
      CHECK(chain.predicted_ns >= plan.chains.front().predicted_ns * (1 - 1e-9));
    }
    CHECK(conversions.at("all-NCHW") == 2);
    CHECK(conversions.at("all-NHWC") == 1);
    CHECK(conversions.at("all-CHWN") == 1);
  }

  TEST_CASE("layouts that are the same bytes need no conversion") {
    const NetworkPlan plan = plan_network(
        context_per_isa().back(), network_of(R"({"op": "matmul"})", R"("dims": [1, 6, 8], "output_layout": "SBF")"), 0);
    for (const TimedChain& chain : plan.chains) CHECK(chain.conversions.empty());
    CHECK(plan.chains.size() == 3);
  }
}

}  // namespace tftune::test
