// Walks the list of ops: whatever an op offers the tuner must be legal, right and timeable, on every ISA.
#include <algorithm>
#include <set>

#include "support/common.hpp"
#include "support/problems.hpp"
#include "support/spaces.hpp"

namespace tftune::test {
namespace {

/// The least budget with which every thread count and every split of a product is in its search space.
constexpr int many_threads = 16;

/// A problem on which no value of the knob is clipped: it is longer than the largest value along that knob's dimension,
/// and odd and short along the others. Without a knob, it serves all of its op's other knobs.
struct WideProblem {
  Problem problem;
  std::string knob{};
};

std::vector<WideProblem> wide_problems() {
  const auto product = [](const char* op, int64_t m, int64_t n, int64_t k, const char* weights = nullptr) {
    Problem problem{.op = op, .shape = {{"m", {m}}, {"n", {n}}, {"k", {k}}}};
    if (weights != nullptr) problem.attributes[problem.op == "gemm" ? "b" : "weights"] = weights;
    return problem;
  };
  const Shape rows{{"rows", {1153}}, {"width", {263}}};
  const Shape indexed{{"rows", {1153}}, {"width", {263}}, {"indices", {1151}}};
  return {{{.op = "adam", .shape = {{"n", {mebi + 4099}}}}, "block"},
          {{.op = "adam", .shape = {{"n", {70001}}}, .attributes = {{"state", "owned"}}}},
          {product("gemm", 1201, 19, 21, "packed"), "mc"},
          {product("gemm", 3, 6401, 9, "packed"), "nc"},
          {product("gemm", 3, 17, 4301, "packed"), "kc"},
          {product("gemm", 131, 259, 19, "packed")},
          {product("gemm", 131, 259, 19, "plain")},
          {product("gemm", 131, 259, 37, "transposed")},
          {product("matmul", 259, 67, 128, "q1_0"), "mc"},
          {product("matmul", 1, 16901, 128, "q1_0"), "nc"},
          {product("matmul", 2, 17, 16512, "q1_0"), "kc"},
          {product("matmul", 131, 259, 128, "q1_0")},
          {product("matmul", 771, 17, 32, "q4_0"), "mc"},
          {product("matmul", 1, 16901, 32, "q4_0"), "nc"},
          {product("matmul", 2, 17, 16416, "q4_0"), "kc"},
          {product("matmul", 3, 35, 256, "q4_0"), "k_parts"},
          {product("matmul", 67, 259, 32, "q4_0")},
          {product("matmul", 17, 35, 19, "bf16"), "microkernel"},
          {product("matmul", 9, 129, 128, "q1_0"), "microkernel"},
          {attention_of_sizes(131, 163, 1, 1, 16), "query_block"},
          {attention_of_sizes(53, 67, 1, 1, 16), "tile"},
          {attention_of_sizes(2, 2101, 18, 9, 16)},
          {delta_net_of_sizes(5, 9, 3, 64)},
          {{.op = "binary", .shape = {{"dims", {523, 521}}}, .attributes = {{"b", "transposed"}}}},
          {{.op = "permute", .shape = {{"dims", {2, 1031, 67}}}}},
          {{.op = "gather", .shape = indexed}},
          {{.op = "scatter", .shape = indexed}},
          {{.op = "dynamic_slice", .shape = rows}},
          {{.op = "dynamic_update_slice", .shape = rows}}};
}

using KnobValue = std::pair<std::string, Config::mapped_type>;

void add_offered_values(const Tunable& tunable, const Machine& machine, const Problem& problem,
                        std::set<KnobValue>& values) {
  for (const Knob& knob : tunable.space(machine, problem)) {
    for (const auto& value : knob.values) values.emplace(knob.name, value);
  }
}

/// Checks the configs that cover each small problem's space. Returns the values that were in those spaces.
std::set<KnobValue> check_small_problems(const Tunable& tunable, const Context& context) {
  const Machine& machine = devices_of(context).machine(false);
  std::set<KnobValue> offered;
  for (Problem problem : small_problems(tunable.op().spec().name, "cpu")) {
    problem.threads = context.threads();
    problem = tunable.op().canonical(problem);
    add_offered_values(tunable, machine, problem, offered);
    const auto trial = tunable.open(context, problem, {});
    const auto configs = covering_configs(tunable, machine, problem, 6);
    REQUIRE_FALSE(configs.empty());
    for (const Config& config : configs) {
      INFO(to_string(problem), " ", to_string(config));
      CHECK(trial->check(config).value_or("") == "");
    }
    CHECK(trial->prepare(configs.front())(2) > 0);
    for (const Timer& probe : trial->bandwidth_probes()) CHECK(probe(1) > 0);
  }
  return offered;
}

/// Checks each of the `unchecked` values that suits this problem, and takes it out of the set. Threads would clip the
/// block sizes, and without threads a split does nothing, so each value runs both on one thread and on many.
void check_wide_problem(const Tunable& tunable, const Context& context, WideProblem wide,
                        std::set<KnobValue>& unchecked) {
  const Machine& machine = devices_of(context).machine(false);
  wide.problem.threads = many_threads;
  const Problem problem = tunable.op().canonical(wide.problem);
  const Config defaults = tunable.op().default_config(machine, problem);
  const auto trial = tunable.open(context, problem, {});
  std::erase_if(unchecked, [&](const KnobValue& value) {
    if (!wide.knob.empty() && wide.knob != value.first) return false;
    for (const int64_t threads : {1, many_threads}) {
      Config config = defaults;
      config["threads"] = threads;
      config[value.first] = value.second;
      if (!tunable.allows(machine, problem, defaults, config)) return false;
      INFO(to_string(problem), " ", to_string(config));
      CHECK(trial->check(config).value_or("") == "");
    }
    return true;
  });
}

/// Fails unless every value that the tuner may try on a standard problem has run and given the right result.
void check_every_value(Isa isa) {
  const Context context = context_for(isa, many_threads);
  const Machine& machine = devices_of(context).machine(false);
  for (const Tunable* tunable : all_tunables()) {
    const Op& op = tunable->op();
    if (!op.runs_on("cpu")) continue;
    std::set<KnobValue> unchecked;
    for (const Problem& problem : tunable->standard_problems(machine, {.threads = many_threads})) {
      add_offered_values(*tunable, machine, op.canonical(problem), unchecked);
    }
    const std::set<KnobValue> on_small = check_small_problems(*tunable, context_for(isa));
    if (op.spec().name == "layout") {
      // Its one knob is a name, which no shape clips.
      for (const KnobValue& value : on_small) unchecked.erase(value);
    } else {
      unchecked.insert(on_small.begin(), on_small.end());
    }
    if (op.spec().name.starts_with("gemm")) CHECK(unchecked.contains({"split", "m8"}));
    for (const WideProblem& wide : wide_problems()) {
      if (wide.problem.op == op.spec().name) check_wide_problem(*tunable, context, wide, unchecked);
    }
    for (const KnobValue& value : unchecked) FAIL_CHECK(op.spec().name, " never ran ", to_string(Config{value}));
  }
}

}  // namespace

TEST_SUITE("every_op") {
  TEST_CASE("a slice of any CPU problem is a valid problem of no more work, which the whole's default can run") {
    const Machine& machine = devices_of(context_per_isa().back()).machine(false);
    for (const Tunable* tunable : all_tunables()) {
      const Op& op = tunable->op();
      if (!op.runs_on("cpu")) continue;
      for (const Problem& standard : tunable->standard_problems(machine, {.threads = 2})) {
        const Problem whole = op.canonical(standard);
        INFO(to_string(whole));
        for (const double fraction : {0.3, 1e-9}) {
          const Problem part = op.canonical(tunable->slice(whole, fraction));
          CHECK(tunable->work(part).bytes <= tunable->work(whole).bytes);
          CHECK(op.why_illegal(machine, part, op.default_config(machine, part), op.default_config(machine, whole))
                    .value_or("") == "");
        }
      }
    }
  }

  TEST_CASE("a slice of attention keeps the rows that share a key, and pieces for every thread") {
    const Tunable& tunable = require_tunable("attention");
    const auto least_of = [&](Problem whole, int threads) {
      whole.threads = threads;
      return tunable.op().canonical(tunable.slice(tunable.op().canonical(whole), 1e-9)).shape;
    };
    CHECK(least_of(attention_of_sizes(1, 65536, 16, 8, 128), 2) == attention_of_sizes(1, 2048, 16, 8, 128).shape);
    CHECK(least_of(attention_of_sizes(512, 8192, 16, 8, 128), 2) == attention_of_sizes(512, 1024, 8, 4, 128).shape);
    CHECK(least_of(attention_of_sizes(512, 8192, 16, 8, 128), 8) == attention_of_sizes(512, 1024, 16, 8, 128).shape);
    CHECK(least_of(attention_of_sizes(512, 8192, 64, 1, 576), 2) == attention_of_sizes(32, 1024, 64, 1, 576).shape);
  }

  TEST_CASE("attention's flops count the visible keys, and its trial passes the rounding of bf16") {
    const Tunable& tunable = require_tunable("attention");
    const Context context = context_for(Isa::portable);
    const auto canonical = [&](Problem problem) {
      problem.threads = 1;
      return tunable.op().canonical(problem);
    };
    CHECK(tunable.work(canonical(attention_of_sizes(3, 5, 1, 1, 8))).flops == (3 + 4 + 5) * 32);
    CHECK(tunable.work(canonical(attention_of_sizes(5, 3, 1, 1, 8))).flops == 5 * 3 * 32);
    for (const Problem& problem : small_problems("attention", "cpu"))
      CHECK(tunable.open(context, canonical(problem), {})->check({{"method", "bf16"}}).value_or("") == "");
  }

  TEST_CASE("the portable kernels give the right result on small problems, whatever the config") {
    for (const Tunable* tunable : all_tunables()) check_small_problems(*tunable, context_for(Isa::portable));
  }

  // Under emulation, the portable kernels would take minutes over the wide problems.
  TEST_CASE("needs a real CPU: every value of every knob gives the right result with the portable kernels" *
            needs(!TFTUNE_EMULATED)) {
    check_every_value(Isa::portable);
  }

  TEST_CASE("needs AVX2: every value of every knob gives the right result" * needs(can_run(Isa::avx2))) {
    check_every_value(Isa::avx2);
  }

  TEST_CASE("needs AVX-512: every value of every knob gives the right result" * needs(can_run(Isa::avx512))) {
    check_every_value(Isa::avx512);
  }

  TEST_CASE("needs NEON: every value of every knob gives the right result" * needs(can_run(Isa::neon))) {
    check_every_value(Isa::neon);
  }
}

}  // namespace tftune::test
